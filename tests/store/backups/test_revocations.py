"""A restore gives nobody back the access that was taken from them after the backup."""

import re
import shutil

import pytest
from sqlmodel import select

from allot_store import journal
from allot_store.backups import back_up, restore
from allot_store.blobs.stores import FolderStore
from allot_store.db.revisions import REVISIONS
from allot_store.repositories.identity import add_token, bearer_of
from allot_store.repositories.revocations import RevocationCopier
from allot_store.tables.api import UserRow
from tests.console.visitor import visiting
from tests.harness import allot, wait_for
from tests.store.backups.conftest import restore_in_place, stored


def test_what_was_revoked_after_the_backup_stays_revoked(start_site, folder):
    site = start_site(virtual="1x2")
    admin, team, backup = site.admin, site.new_budget(), folder / "site.zip"
    gone, back, careless, former = (site.new_user(team) for _ in range(4))
    admin.call("PATCH", f"/users/{former.name}", {"admin": True})
    leaked = careless.post(f"/users/{careless.name}/tokens")
    node = site.person(admin.post("/nodes", {"name": "sold"})["token"])
    admin.post("/nodes/main-1/drain")
    admin.node_in("main-1", "drained")
    waiting = gone.submit(["true"])
    with visiting(site.url, careless.token) as browser:
        assert allot("backup", backup, "--data", site.data, env=site.env).returncode == 0
        for person, change in ((gone, True), (back, True), (back, False)):
            admin.call("PATCH", f"/users/{person.name}", {"disabled": change})
        admin.call("PATCH", f"/users/{former.name}", {"admin": False})
        admin.call("PATCH", f"/users/{careless.name}", {"admin": True})
        admin.call("DELETE", f"/users/{careless.name}/tokens/{leaked['id']}")
        admin.call("DELETE", "/nodes/sold")
        site.stop()

        elsewhere = allot("restore", backup, "--data", folder / "elsewhere", env=site.env).stdout
        said = restore_in_place(site, backup)
        assert said == elsewhere
        assert f"Disabled again: {gone.name}.\nNo longer admins: {former.name}.\n" in said
        assert "`allot nodes token NAME`: sold.\nRevoked again: 3 tokens.\n" in said
        assert "not known" not in said
        admin = site.start().admin
        assert "Sign in" in browser.reads("/jobs")
    for person in (gone, back, site.person(leaked["token"])):
        assert person.refused("GET", "/me")["status"] == 401
    assert node.refused("GET", "/agent/examination")["status"] == 401
    assert [each.get("/me")["role"] for each in (careless, former)] == ["member", "member"]
    assert [admin.get(f"/users/{each.name}")["disabled"] for each in (gone, back)] == [True, False]
    assert len(admin.get("/audit", action="token.revoke")["items"]) == 1
    admin.post("/nodes/main-1/resume")
    admin.waiting(waiting, "held")

    site.stop()
    shutil.rmtree(site.data / "blobs")
    assert "after the backup is not known, since no record" in restore_in_place(site, backup)


@pytest.mark.parametrize(("revision", "target"), [("0007", "sqlite"), (REVISIONS[-1], "postgresql")])
@pytest.mark.slow
def test_an_admin_who_was_replaced_stays_out_and_another_gets_in(revision, target, opened, tmp_path, request):
    def restored(path, name):
        url = request.getfixturevalue("new_postgresql_database")() if target == "postgresql" else None
        database = opened(url or f"sqlite:///{tmp_path}/{name}.db")
        return database, restore(path, database, None, leaves_gap=True, migrates=False, revocations_in=[store])[1]

    old, store = opened(stored(revision, tmp_path)), FolderStore(tmp_path / "blobs")
    with old.writing() as session:
        for user in session.exec(select(UserRow)):
            user.admin, user.subject = user.name == "a-person", f"issuer {user.name}"
        add_token(session, "a-person", "", "old secret")
    back_up(old, path := tmp_path / "site.zip")
    with old.writing() as session:
        journal.audit(session, "a-person", "user.change", "users/b-person", admin=True, subject="issuer another")
        journal.audit(session, "b-person", "user.change", "users/a-person", disabled=True)
    store.folder.touch()  # The store is away at first.
    RevocationCopier(old, store).copy()
    store.folder.unlink()
    wait_for(lambda: len(list(store.below("revocations"))) > 2 and any(store.folder.glob("*/*/begun")))

    new, withdrawn = restored(path, "new")
    assert (withdrawn.disabled, withdrawn.unlinked, withdrawn.why_unknown) == (["a-person"], ["b-person"], None)
    with new.writing() as session:
        admin = bearer_of(session, withdrawn.way_in[1]).user
        assert re.fullmatch("admin-[0-9a-f]{6}", admin.name)
        assert (admin.admin, session.get(UserRow, "b-person").admin) == (True, False)
        assert bearer_of(session, "old secret") is None
        session.get(UserRow, "a-person").disabled = False
    back_up(new, later := tmp_path / "later.zip")
    assert restored(later, "later")[1].disabled == []

    max(store.folder.glob("*/*/*.json")).write_text("{")
    assert "an entry is damaged" in restored(path, "damaged")[1].why_unknown
