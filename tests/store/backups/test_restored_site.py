"""A site that was restored from an old backup works with its long ids, and knows whether it has its secrets key."""

import json
import zipfile

from allot_core.base.policy import DAY
from tests.console.visitor import visiting
from tests.harness import allot, unique
from tests.store.backups.conftest import restore_in_place

FAR_AHEAD = "2999-01-01T00:00:00Z"
WARNING = "environments open only with the ALLOT_SECRETS_KEY that the site had"
ANOTHER_KEY = {"ALLOT_SECRETS_KEY": "another-key-" * 4}


def month_old_backup(site, path, *flags):
    fresh = path.with_name(f"fresh-{path.name}")
    assert allot("backup", fresh, "--data", site.data, *flags, env=site.env).returncode == 0
    with zipfile.ZipFile(fresh) as source, zipfile.ZipFile(path, "w") as aged:
        manifest = json.loads(source.read("manifest.json"))
        aged.writestr("manifest.json", json.dumps(manifest | {"made_at": manifest["made_at"] - 30 * DAY}))
        for name in set(source.namelist()) - {"manifest.json"}:
            aged.writestr(name, source.read(name))
    return path


def test_long_ids_are_taken_everywhere_and_a_wrong_secrets_key_is_named(start_site, folder):
    site = start_site(virtual="1x8")
    team = site.new_budget("a", "b")
    leaf, member = f"{team}/a", site.new_user(f"{team}/a")
    held = member.output("run", "-d", "--scratch", "--not-before", FAR_AHEAD, "--", "true").strip()
    whole, keyless = month_old_backup(site, folder / "whole.zip"), month_old_backup(site, folder / "no.zip", "--no-key")
    site.stop()

    elsewhere = allot("restore", keyless, "--data", folder / "elsewhere", env=site.env).stdout
    assert f"{WARNING}; the backup does not hold it" in elsewhere
    assert WARNING not in restore_in_place(site, keyless)
    assert f"{WARNING}; manifest.json in the backup has it" in restore_in_place(site, whole, ANOTHER_KEY)
    site.env |= ANOTHER_KEY
    admin = site.start().admin
    member.call("PATCH", f"/jobs/{held}", {"not_before": "2001-01-01T00:00:00Z"})
    member.ended(held)
    assert "its environment was stored under another ALLOT_SECRETS_KEY" in member.output("why", held)

    def three(make):
        """For the API, the CLI and the console."""
        ids = [str(make()) for _ in range(3)]
        assert (len(set(ids)), min(map(int, ids)) > 2**31) == (3, True)
        return ids

    def dated_edit():
        change, version = {"op": "create", "path": f"{team}/c{next(days)}"}, admin.get("/budgets/tree")["version"]
        admin.post("/budgets/edits", {"version": version, "changes": [change], "until": FAR_AHEAD})
        return max(int(each["id"]) for each in admin.get("/budgets/dated-edits")["items"])

    days, soon = iter(range(1, 99)), "2999-01-{:02}T00:00:00Z".format
    jobs = three(lambda: member.submit(["true"], not_before=FAR_AHEAD))
    groups = three(
        lambda: member.post("/groups", {"job": {"command": ["echo", "{n}"]}, "grid": {"n": ["1"]}})["id"][1:]
    )
    requests = three(lambda: member.post("/budgets/requests", {"budget": leaf, "gpus": 3, "reason": unique("r")})["id"])
    edits = three(dated_edit)
    windows = three(
        lambda: admin.post("/maintenance", {"cluster": "main", "at": soon(next(days)), "length": "1h"})["id"]
    )
    bookings = three(
        lambda: admin.post(
            "/bookings", {"budget": leaf, "gpus": 1, "since": soon(next(days)), "until": soon(next(days))}
        )["id"]
    )

    for route in (
        f"/jobs/{jobs[0]}/cancel",
        f"/groups/g{groups[0]}/cancel",
        f"/budgets/requests/{requests[0]}/decline",
    ):
        admin.post(route)
    admin.post(f"/budgets/dated-edits/{edits[0]}/cancel")
    admin.post(f"/bookings/{bookings[0]}/cancel")
    admin.output("cancel", jobs[1], f"g{groups[1]}")
    admin.output("budgets", "decline", requests[1])
    admin.output("budgets", "cancel", edits[1])
    admin.output("bookings", "cancel", bookings[1])
    for window in windows[:2]:
        admin.output("maintenance", "cancel", window)
    with visiting(site.url, admin.token) as browser:
        browser.confirms(f"/jobs/{jobs[2]}", "cancel")
        assert groups[2] in browser.reads(f"/jobs?group=g{groups[2]}")
        browser.does(f"/requests/{requests[2]}", "decline", note="")
        browser.confirms("/history", "cancel", edits[2])
        browser.confirms("/bookings", "cancel", bookings[2])
    assert [member.ended(job)["state"] for job in jobs] == ["cancelled"] * 3
    assert [admin.get(f"/budgets/requests/{each}")["state"] for each in requests] == ["declined"] * 3
    assert [each["id"] for each in admin.get("/maintenance")["items"]] == windows[2:]
    assert admin.get("/bookings", live=True)["items"] == []
    assert {each["state"] for each in admin.get("/budgets/dated-edits")["items"]} == {"cancelled"}
