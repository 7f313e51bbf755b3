"""The files in a backup: regions' parts, incremental backups, their rotation, and full disks."""

import fcntl
import io
import os
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
from pydantic import ValidationError

from allot_protocol.settings.site import SiteSettings
from allot_store.backups import BackupError, back_up, back_up_next, read_manifest, restore, rows
from allot_store.blobs.stores import BucketStore, FolderStore
from allot_store.db.revisions import REVISIONS
from allot_store.repositories.settings import site_row
from tests.harness import ALLOT, allot, clean_environment, small_disk, wait_for
from tests.programs import s3_bucket
from tests.store.backups.conftest import stored

LOG, CHECKPOINT = "logs/1/1-0.log", "files/2/checkpoint-1-0.tar"


class Site:
    """A stored database with a store of its own, and one in `eu` that is backed up to `eu-vault`."""

    def __init__(self, folder, opened):
        self.folder, self._opened, self._restores = folder, opened, 0
        self.url = stored(REVISIONS[-1], folder)
        self.database, self.own, self.eu = opened(self.url), FolderStore(folder / "blobs"), FolderStore(folder / "eu")
        self.nightly, self.vault = folder / "nightly", folder / "eu-vault"
        for each in (self.own.folder, self.eu.folder, self.nightly, self.vault):
            each.mkdir()
        self.set_region(backups=str(self.vault))
        self.own.write(LOG, io.BytesIO(b"printed at home"))
        self.eu.write(CHECKPOINT, io.BytesIO(b"resident"))

    def set_region(self, **fields):
        with self.database.writing() as session:
            row = site_row(session)
            row.settings = row.settings | {"regions": [{"name": "eu", "store": str(self.eu.folder), **fields}]}

    def cli(self, *arguments, url=None):
        return allot(*arguments, env=self.env(url))

    def env(self, url=None):
        place = {"ALLOT_DATABASE_URL": url or self.url, "ALLOT_BLOB_DIR": str(self.own.folder)}
        return clean_environment(self.folder) | place

    def next(self, keep=2):
        return back_up_next(self.database, self.nightly, self.own, {}, keep)

    def lose_stores(self):
        for store in (self.own, self.eu):
            shutil.rmtree(store.folder)
            store.folder.mkdir()

    def restored(self, path):
        """The files of both stores."""
        self.lose_stores()
        self._restores += 1
        restore(path, self._opened(f"sqlite:///{self.folder}/{self._restores}.db"), self.own, leaves_gap=True)
        return contents(self.own), contents(self.eu)


@pytest.fixture
def site(tmp_path, opened):
    return Site(tmp_path, opened)


def contents(store):
    return {key: (store.folder / key).read_bytes() for key, _ in store.below("")}


def pooled(folder):
    return sorted(path.read_bytes() for path in folder.glob("**/allot-files/*/*"))


@pytest.mark.slow
def test_a_default_backup_restores_every_store_and_keeps_a_regions_files_there(site, tmp_path):
    made = site.cli("backup", path := tmp_path / "site.zip")
    (part,) = site.vault.iterdir()
    assert (made.returncode, f"{part} holds 1 file of eu" in made.stdout, part.stat().st_mode & 0o077) == (0, True, 0)
    with zipfile.ZipFile(path) as main, zipfile.ZipFile(part) as regional:
        assert [name for name in main.namelist() if name.startswith("blobs/")] == [f"blobs/{LOG}"]
        assert regional.namelist() == [f"blobs/{CHECKPOINT}"]
    assert site.restored(path) == ({LOG: b"printed at home"}, {CHECKPOINT: b"resident"})

    site.lose_stores()
    away, new = site.vault.rename(tmp_path / "away"), f"sqlite:///{tmp_path}/new.db"
    assert "--without-region eu restores the rest" in site.cli("restore", path, url=new).stderr
    assert site.cli("restore", path, "--without-region", "eu", url=new).returncode == 0
    assert (list(contents(site.own)), contents(site.eu)) == ([LOG], {})
    away.rename(site.vault)
    assert site.cli("restore", path, "--only-region", "eu", url=new).returncode == 0
    assert contents(site.eu) == {CHECKPOINT: b"resident"}


def test_a_restore_replaces_nothing_in_a_regions_store_which_a_running_site_may_use(site, opened, tmp_path):
    site.set_region()
    manifest = back_up(site.database, path := tmp_path / "site.zip", site.own)
    assert manifest.regions["eu"].path.parent == site.eu.folder / "backups"
    site.eu.write(CHECKPOINT, io.BytesIO(b"newer"))
    trial = opened(f"sqlite:///{tmp_path}/trial.db")
    with pytest.raises(BackupError, match=r"no files of 'ue'.*those of eu"):
        restore(path, trial, FolderStore(tmp_path / "trial"), leaves_gap=True, without_regions=["ue"])
    restore(path, trial, FolderStore(tmp_path / "trial"), leaves_gap=True)
    assert site.eu.read(CHECKPOINT, 0, 99) == b"newer"


@pytest.mark.parametrize("away", ["eu", "eu-vault"])
@pytest.mark.slow
def test_a_region_that_is_away_is_named_and_the_rest_is_saved(site, tmp_path, away):
    (tmp_path / away).rename(tmp_path / "elsewhere")
    made = site.cli("backup", site.nightly, "--keep", 3)
    assert made.returncode == 1
    assert "lacks the files of eu" in made.stderr
    assert f"no folder {tmp_path / away}" in made.stderr
    assert not (tmp_path / away).exists()
    assert pooled(site.nightly) == [b"printed at home"]


@pytest.mark.slow
def test_only_what_is_new_is_copied_and_each_kept_backup_restores_as_it_was(site, monkeypatch):
    read, real_open = [], FolderStore.open
    monkeypatch.setattr(FolderStore, "open", lambda store, key: read.append(key) or real_open(store, key))
    back_up(site.database, by_hand := site.nightly / "allot-20200101T000000Z.zip")
    first = site.next()
    site.eu.remove(CHECKPOINT)
    site.eu.write(later := "files/2/checkpoint-2-0.tar", io.BytesIO(b"later"))
    second = site.next()
    site.own.write(LOG, io.BytesIO(b"printed at home, and more"))
    assert pooled(site.vault) == [b"later", b"resident"]
    third = site.next()
    assert sorted(read) == [CHECKPOINT, later, LOG, LOG]
    assert (third.removed, third.trouble) == ([first.path], None)
    assert sorted(site.nightly.glob("*.zip")) == [by_hand, second.path, third.path]
    assert [path.name for path in sorted(site.vault.glob("*/*.zip"))] == [second.path.name, third.path.name]
    assert pooled(site.vault) == [b"later"]
    assert site.restored(second.path) == ({LOG: b"printed at home"}, {later: b"later"})
    assert site.restored(third.path) == ({LOG: b"printed at home, and more"}, {later: b"later"})


@pytest.mark.slow
def test_rotation_keeps_the_last_backup_of_a_store_that_is_away_and_those_of_other_sites(site, tmp_path):
    with site.database.writing() as session:
        site_row(session).id = "another"
    others = site.next(keep=1)
    with site.database.writing() as session:
        site_row(session).id = "this"
    whole = site.next(keep=1)
    site.eu.folder.rename(tmp_path / "away")
    *_, last = (site.next(keep=1) for _ in range(2))
    assert set(site.nightly.glob("*.zip")) == {others.path, whole.path, last.path}
    (tmp_path / "away").rename(site.eu.folder)
    assert site.restored(whole.path)[1] == {CHECKPOINT: b"resident"}
    assert set(site.next(keep=1).removed) == {whole.path, last.path}


def test_a_damaged_pool_restores_nothing_and_a_missing_file_is_copied_again(site):
    first = site.next()
    (file,) = site.nightly.glob("allot-files/*/*")
    file.unlink()
    second = site.next()
    assert site.restored(first.path)[0] == {LOG: b"printed at home"}
    file.write_bytes(b"printed at h0me")
    with pytest.raises(BackupError, match="has changed since it was written"):
        site.restored(second.path)
    file.unlink()
    with pytest.raises(BackupError, match="needs that whole folder beside it"):
        site.restored(second.path)


def test_nothing_is_removed_from_a_folder_with_a_backup_that_cannot_be_read(site):
    first = site.next(keep=1)
    (site.nightly / "allot-20200101T000000Z.incremental.zip").write_bytes(b"cut short")
    assert "20200101T000000Z.incremental.zip is damaged" in site.next(keep=1).trouble
    assert first.path.exists()


def test_nightly_backups_never_fill_their_disk_and_still_save_the_tables(site):
    with small_disk(site.nightly, "4m"):
        outcomes = []
        for night in range(5):
            site.own.write(CHECKPOINT, io.BytesIO(os.urandom(1_500_000)))
            made = site.next(keep=3 if night < 3 else 1)
            outcomes.append("Make room" in made.manifest.left_out.get("", ""))
            assert made.manifest.rows["jobs"]
            assert shutil.disk_usage(site.nightly).free > 2**22 / 20
        assert outcomes == [False, False, True, True, False]
        site.own.write(CHECKPOINT, io.BytesIO(bytes(5_000_000)))
        with pytest.raises(BackupError, match=r"needs 4.* more in"):
            back_up(site.database, site.nightly / "whole.zip", site.own)
        assert not [*site.nightly.glob("whole*"), *site.vault.glob("whole*")]


@pytest.mark.parametrize("is_incremental", [False, True])
def test_files_that_change_while_the_tables_are_read_leave_the_job_a_checkpoint(site, monkeypatch, is_incremental):
    def dump(connection, table, *rest):
        if table.name == "jobs":
            site.eu.remove(CHECKPOINT)
            site.eu.write("files/2/checkpoint-2-0.tar", io.BytesIO(b"of an attempt that the tables lack"))
            site.own.write(outputs, io.BytesIO(b"the final ones"))
        return real_dump(connection, table, *rest)

    site.own.write(outputs := "files/1/outputs-1-0.tar", io.BytesIO(b"a copy"))
    real_dump = rows.dump
    monkeypatch.setattr(rows, "dump", dump)
    path = site.next().path if is_incremental else site.folder / "site.zip"
    if not is_incremental:
        back_up(site.database, path, site.own)
    own, eu = site.restored(path)
    assert (own[outputs], eu[CHECKPOINT]) == (b"the final ones", b"resident")


@pytest.mark.parametrize(("number", "flags"), [(signal.SIGTERM, []), (signal.SIGKILL, ["--keep", "2"])])
@pytest.mark.slow
def test_a_backup_that_is_ended_leaves_no_draft(site, number, flags):
    def drafts():
        return [path for folder in (site.nightly, site.vault) for path in folder.rglob("*.draft")]

    os.mkfifo(pipe := site.own.folder / "logs/1/2-0.log")  # Reading it holds the backup up.
    with subprocess.Popen([*ALLOT, "backup", site.nightly, *flags], env=site.env()) as backup:
        wait_for(lambda: len(drafts()) >= 2)
        back_up(site.database, site.nightly / "meanwhile.zip")
        assert len(drafts()) >= 2
        backup.send_signal(number)
    if number == signal.SIGKILL:
        pipe.unlink()
        site.next()
    else:
        assert backup.returncode == 128 + number
    assert drafts() == []


@pytest.mark.slow
def test_a_regions_bucket_is_backed_up_incrementally_and_restored(site, monkeypatch):
    with s3_bucket() as (env, _):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        site.set_region(bucket="s3://lab/eu", backups=str(site.vault))
        (bucket := BucketStore(site.eu, "s3://lab/eu")).write(LOG, io.BytesIO(b"in the bucket"))
        site.next()
        with monkeypatch.context() as patched:
            patched.setattr(BucketStore, "open", lambda *_: pytest.fail("it was copied again"))
            second = site.next()
        bucket.remove(LOG)
        site.restored(second.path)
        assert (bucket.read(LOG, 0, 99), bucket.read(CHECKPOINT, 0, 99)) == (b"in the bucket", b"resident")


def test_one_incremental_backup_is_written_to_a_folder_at_a_time(site):
    site.next()
    with (site.nightly / ".allot-series").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(BackupError, match="Another incremental backup"):
            site.next()


def test_a_backup_of_the_release_before_restores_with_its_files(opened, tmp_path):
    path = Path(__file__).with_name("format-1.zip")
    manifest, _ = restore(
        path, opened(f"sqlite:///{tmp_path}/new.db"), blobs := FolderStore(tmp_path / "new"), leaves_gap=True
    )
    assert (manifest.revision, manifest.rows["jobs"], read_manifest(path).extras) == ("0007", 11, {"secrets_key": "k"})
    assert contents(blobs) == {LOG: b"printed\n", CHECKPOINT: b"saved"}


@pytest.mark.parametrize(
    ("region", "complaint"),
    [
        ({"store": "/mnt/us", "backups": "vault"}, "not an absolute path"),
        ({"backups": "/mnt/vault"}, "no store to back up"),
        ({"store": "/mnt/us", "backups": "/mnt/eu/vault"}, "overlaps that of eu"),
    ],
)
def test_a_folder_for_backups_that_cannot_be_the_regions_own_is_refused(region, complaint):
    clusters = [{"name": name, "region": name} for name in ("eu", "us")]
    with pytest.raises(ValidationError, match=complaint):
        SiteSettings(clusters=clusters, regions=[{"name": "eu", "store": "/mnt/eu"}, {"name": "us", **region}])
