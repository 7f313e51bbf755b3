"""Backups, retention and S3, on live sites."""

import contextlib
import io
import tarfile

import pytest
from sqlmodel import SQLModel

from allot_store.db.database import Database
from tests.harness import FOREVER, LiveSite, allot, open_folder, wait_for
from tests.programs import s3_bucket

LEAVES_FILES = "echo printed; echo made > output; echo saved > $ALLOT_CHECKPOINT_DIR/state"


def rows_of(url, *tables):
    with contextlib.closing(Database(url)) as database, database.reading() as session:
        in_order = (table.select().order_by(*table.primary_key) for table in map(SQLModel.metadata.tables.get, tables))
        return [session.connection().execute(query).all() for query in in_order]


def finished_with_files(person, folder, tag):
    (project := folder / tag).mkdir()
    (project / "tag").write_text(tag)
    job = person.output("run", "-d", "--snapshot", "--", "sh", "-c", LEAVES_FILES, cwd=project).strip()
    person.ended(job)
    wait_for(lambda: (files := person.get(f"/jobs/{job}/files/outputs"))["complete"] and files["size"])
    return job


def output_of(person, job):
    with tarfile.open(fileobj=io.BytesIO(person.http.get(f"/jobs/{job}/files/outputs/1/0").content)) as archive:
        return archive.extractfile("output").read()


@pytest.mark.slow
def test_a_live_site_on_sqlite_is_backed_up_and_goes_on_from_postgresql(start_site, new_postgresql_database, folder):
    old = start_site({"policy": {"default_grace": "1s"}}, virtual="1x2")
    admin = old.admin
    admin.call("PUT", "/secrets/KEY", {"value": "hush"})
    done = finished_with_files(admin, folder, "first")
    running = admin.running(
        admin.submit('[ $ALLOT_ATTEMPT = 1 ] && sleep 3600; [ "$KEY" = hush ]', gpus=2, secrets=["KEY"])
    )
    waiting = admin.submit(["true"], name="caf\N{LATIN SMALL LETTER E WITH ACUTE} ' \"")
    admin.until(waiting, lambda job: job["waiting"]["reason"] != "new")
    assert "3 jobs" in allot("backup", folder / "site.zip", "--data", old.data, env=old.env).stdout
    tables = ("jobs", "attempts", "charges", "ledger", "secrets", "budget_terms", "users")
    before = rows_of(f"sqlite:///{old.data}/allot.db", *tables)
    assert "allot_last_backup_timestamp_seconds 0.0" not in admin.http.get(f"{old.url}/metrics").text
    old.stop()

    env = {"ALLOT_DATABASE_URL": new_postgresql_database()}
    with open_folder() as home, contextlib.closing(LiveSite(home, virtual=None, env=env)) as new:
        restored = allot("restore", folder / "site.zip", "--data", new.data, env=new.env)
        assert restored.returncode == 0, restored.stderr
        assert rows_of(env["ALLOT_DATABASE_URL"], *tables) == before
        assert "not empty" in allot("restore", folder / "site.zip", "--data", new.data, env=new.env).stderr
        admin = new.start().person(admin.token)
        assert (admin.logs(done), output_of(admin, done)) == ("printed\n", b"made\n")
        assert admin.ended(waiting)["state"] == admin.ended(running["id"])["state"] == "succeeded"
        assert int(admin.submit(["true"])) > int(waiting) + 1_000_000


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.slow)])
def test_retention_removes_what_is_over_and_nothing_that_a_live_job_needs(start_site, folder, store):
    with s3_bucket() if store == "s3" else contextlib.nullcontext(({}, None)) as (env, server):
        site = start_site({"policy": {"default_grace": "1s"}}, virtual=None, env=env)
        site.add_nodes({"left": ["--virtual", "1"], "right": ["--virtual", "1"]})
        admin = site.admin
        over, shared = (finished_with_files(admin, folder, tag) for tag in ("over", "shared"))
        script = (
            f"[ $ALLOT_ATTEMPT = 2 ] && exec cat tag output $ALLOT_CHECKPOINT_DIR/state; {LEAVES_FILES}; sleep 3600"
        )
        live = admin.submit(script, snapshot=admin.job(shared)["snapshot"])
        admin.printed(live, "printed")
        admin.post(f"/jobs/{live}/hold")
        admin.post(f"/nodes/{admin.job(live)['attempts'][0]['placement'][0]['node']}/drain", {"force": True})
        admin.waiting(live, "held")
        wait_for(lambda: (files := admin.get(f"/jobs/{live}/files/checkpoint"))["complete"] and files["size"])

        assert "removed nothing" in admin.output("prune")
        assert (admin.logs(over), output_of(admin, over)) == ("printed\n", b"made\n")
        assert any(path.is_file() for path in (site.data / "blobs").rglob("*")) is (store == "folder")
        assert "14 files" in allot("backup", folder, "--data", site.data, env=site.env).stdout

        usage = admin.get("/usage")["items"]
        admin.call("PUT", "/site", admin.get("/site") | {"retention": dict.fromkeys(admin.post("/site/prune"), "0")})
        assert admin.post("/site/prune", dry_run=True) == (pruned := admin.post("/site/prune"))
        assert all(pruned.values())
        assert "was removed" in admin.logs(over)
        assert "keeps a job's outputs for only" in admin.cli("fetch", over).stderr
        assert admin.refused("POST", "/jobs", {"command": FOREVER, "snapshot": admin.job(over)["snapshot"]})
        wait_for(lambda: [path.name for path in site.folder.glob("*/jobs/*/[0-9]*") if path.is_dir()] == [live])
        assert [row["used_gpu_seconds"] for row in admin.get("/usage")["items"]] == [
            row["used_gpu_seconds"] for row in usage
        ]

        admin.call("PUT", "/site", admin.get("/site") | {"retention": {}})
        admin.post(f"/jobs/{live}/release")
        admin.ended(live)
        assert admin.logs(live) == "printed\nsharedmade\nsaved\n"
        wait_for(lambda: admin.get(f"/jobs/{live}/files/outputs")["complete"])
        if server:
            server.kill()
            assert "The blob store s3://lab/allot is not available" in admin.cli("doctor").stdout
            assert admin.ended(admin.submit(["true"]))["state"] == "succeeded"
