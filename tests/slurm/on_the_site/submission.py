"""The API's side of a submission in Slurm's terms. The jobs are held, so nothing here needs a node."""

import base64
import contextlib
import sqlite3
from datetime import timedelta

import pytest

import allot
from allot.errors import RefusedError
from allot_protocol.slurm.fields import LARGEST_SCRIPT, SLURM_FIELDS
from tests.console.visitor import visiting
from tests.slurm import cluster

SCRIPT = b"#!/bin/sh\n# caf\xe9 <b>\necho hello\n"


def spec(job=(), **record):
    return {"command": ["job.sh", "one"], "name": "demo", "workdir": "/tmp", "held": True, "slurm": record, **dict(job)}


def client_of(site, person):
    return allot.Client(site.url, person.token)


def stored(site, query):
    with contextlib.closing(sqlite3.connect(site.data / "allot.db", timeout=30)) as database:
        return database.execute(query).fetchall()


class TestSubmission:
    @pytest.fixture
    def client(self, slurm_site, ada):
        with client_of(slurm_site, ada) as client:
            yield client

    def test_the_largest_script_is_stored_once_and_in_no_spec(self, slurm_site, ada, client):
        script = SCRIPT.ljust(LARGEST_SCRIPT, b"\xff")
        jobs = [client.submit_slurm(spec(), script=script, array=array) for array in ([], [(0, 2, 1)])]
        assert [client.slurm_script(job) == script for job in (jobs[0].id, f"{jobs[1].id}_2")] == [True, True]
        assert stored(slurm_site, f"SELECT count(*) FROM scripts WHERE length(content) = {LARGEST_SCRIPT}") == [(1,)]
        assert stored(slurm_site, f"SELECT max(length(spec)) < 1000 FROM jobs WHERE id >= {jobs[0].id}") == [(1,)]
        slurm_site.admin.post("/site/prune")
        assert client.slurm_script(jobs[0].id) == script
        with pytest.raises(RefusedError, match="larger than 4 MiB"):
            client.submit_slurm(spec(), script=script + b"\n")

    def test_others_see_what_squeue_shows_and_cannot_run_the_script(self, slurm_site, ada, client):
        private = {name: "hush" for name, each in SLURM_FIELDS.items() if each.private and each.default is None}
        job = client.submit_slurm(spec(**private, options={"wckey": "hush"}, ntasks=3), script=SCRIPT)
        other = slurm_site.new_user("biology")
        seen = other.job(job.id)
        assert "hush" not in str(seen)
        assert [seen["slurm"][name] for name in ("partition", "account", "task_layout")] == ["main", "physics", "3"]
        assert other.refused("GET", f"/jobs/{job.id}/script")["status"] == 403
        assert other.refused("POST", "/jobs", spec(script=job.slurm.script))["field"] == "slurm.script"

    def test_an_array_is_a_group_whose_members_go_by_their_indices(self, client):
        parts = {"script": SCRIPT, "array": [(10, 30, 10), (20, 20, 1)], "array_limit": 2, "idempotency_key": "once"}
        first, again = (client.submit_slurm(spec(time_seconds=86400), **parts) for _ in range(2))
        last, group = client.job(f"{first.id}_30"), client.group(first.group)
        assert (again.id, group.size, group.limit, last.member, last.name) == (first.id, 3, 2, 30, "demo")
        numbers = [getattr(last.slurm, f"array_{name}") for name in ("job_id", "index", "min", "max", "step", "count")]
        assert numbers == [first.id, 30, 10, 30, 10, 3]
        assert "may be requeued" in first.slurm.notices[0]
        for unknown in (f"{first.id}_11", f"{last.id}_30"):
            with pytest.raises(RefusedError, match="There is no job"):
                client.job(unknown)

        awaited = [f"succeeded:{first.id}|ended:{first.id}_30", f"corresponding:{first.id}"]
        later = client.submit_slurm(spec(), script=SCRIPT, array=[(30, 30, 1)], awaited=awaited)
        assert later.depends_on == [f"succeeded:{first.group}|ended:{last.id}", f"corresponding:{last.id}"]
        with pytest.raises(RefusedError, match=r"^Job dependency problem\. There is no job 99"):
            client.submit_slurm(spec(), script=SCRIPT, awaited=["ended:99"])

    def test_a_retry_keeps_the_script_and_each_members_index(self, ada, client):
        first = client.submit_slurm(spec(output="%a.log"), script=SCRIPT, array=[(3, 4, 1)])
        old = [client.job(f"{first.id}_{index}") for index in (3, 4)]
        client.cancel_group(first.group)
        client.wait_for_group(first.group, timeout=60)
        client.retry_group(first.group, cancelled=True)
        new = [client.job(f"{first.id}_{index}") for index in (3, 4)]
        assert [(each.slurm, each.command) for each in new] == [(each.slurm, each.command) for each in old]
        assert {each.id for each in new}.isdisjoint(each.id for each in old)
        assert client.slurm_script(new[1].id) == SCRIPT

    def test_a_token_with_a_scope_signs_no_job_in_and_changes_none_that_is(self, slurm_site, ada, client):
        scoped = slurm_site.person(ada.post(f"/users/{ada.name}/tokens", {"scope": "jobs"})["token"])
        own = scoped.post(
            "/slurm/jobs", {"job": spec({"signed_in": True}), "script": base64.b64encode(SCRIPT).decode()}
        )
        assert not own["signed_in"]
        assert "your token has a scope" in own["slurm"]["notices"][0]
        first = client.submit_slurm(spec(), script=SCRIPT, array=[(0, 1, 1)])
        assert first.signed_in
        assert scoped.refused("POST", f"/jobs/{first.id}_1/release")["status"] == 403

    def test_a_reservation_is_a_booking(self, slurm_site, client):
        asked = {"budget": "biology", "cluster": "main", "gpus": 1, "reason": "course"}
        asked |= {"since": "2998-01-01T00:00:00Z", "until": "2998-01-02T00:00:00Z"}
        booking = slurm_site.admin.post("/bookings", asked)
        foreign = next(name for name in cluster.SHARES if name not in cluster.OWN_ACCOUNTS)
        earlier = {"budget": foreign, "since": "2997-01-01T00:00:00Z", "until": "2997-01-02T00:00:00Z"}
        anothers = slurm_site.admin.post("/bookings", asked | earlier)
        try:
            job = client.submit_slurm(spec(reservation="course", gres="gpu:1"), script=SCRIPT)
            assert f"booking {booking['id']} does. It goes to the booked GPUs first, but" in job.slurm.notices[0]
            assert (job.budget, job.clusters, job.slurm.account) == ("biology", ["main"], "biology")
            assert job.not_before > job.submitted_at
            with pytest.raises(RefusedError, match=rf"^Requested reservation is invalid.*{booking['id']} \(course\)"):
                client.submit_slurm(spec(reservation="other"), script=SCRIPT)
        finally:
            for each in (booking, anothers):
                slurm_site.admin.post(f"/bookings/{each['id']}/cancel")

    def test_a_change_in_either_terms_keeps_the_record_and_the_job_in_step(self, client):
        first = client.submit_slurm(spec(time_seconds=600, gres="gpu:1"), script=SCRIPT, array=[(0, 1, 1)])
        asked = {"partition": "legacy", "account": "biology", "time_seconds": 7200, "comment": "moved"}
        job = client.change_slurm(f"{first.id}_1", asked, awaited=[f"ended:{first.id}_0"])
        assert (job.clusters, job.budget, job.depends_on) == (["legacy"], "biology", [f"ended:{first.id}"])
        assert job.time_limit == job.min_runtime == timedelta(hours=2)
        assert (job.slurm.comment, job.slurm.array_job_id, job.slurm.array_index) == ("moved", first.id, 1)
        job = client.change(job.id, clusters=["main"], budget="physics", time_limit="3h")
        assert (job.slurm.partition, job.slurm.account, job.slurm.time_seconds) == ("main", "physics", 10_800)
        assert job.min_runtime == timedelta(hours=3)
        refusals = {
            "nodes": (2, "cannot be changed"),
            "qos": ("long", "another class"),
            "account": ("x", "^Invalid acc"),
        }
        for field, (value, words) in refusals.items():
            with pytest.raises(RefusedError, match=words):
                client.change_slurm(job.id, {field: value})

    def test_the_console_and_why_show_the_script_and_its_files_to_its_owner_alone(self, slurm_site, ada, client):
        first = client.submit_slurm(spec(output="%x-%a.log", error="/var/e"), script=SCRIPT, array=[(7, 8, 1)])
        page, member = f"/jobs/{first.id}", f"{first.id}_7"
        why = ada.output("why", member)
        assert f"by sbatch as {member}" in why
        assert "output is /tmp/demo-7.log\nThe file for its errors is /var/e\n" in why
        with visiting(slurm_site.url, slurm_site.new_user().token) as stranger:
            seen = stranger.get(page)
            assert [word in seen for word in (member, "echo hello", "demo-7.log")] == [True, False, False]
            stranger.get(f"{page}/script.sh", 403)
        client.cancel(first.id)
        client.wait(first.id, timeout=60)
        with visiting(slurm_site.url, ada.token) as console:
            assert [word in console.get(page) for word in ("&lt;b&gt;\necho hello", "/tmp/demo-7.log")] == [True, True]
            assert "no place for" in console.reads(f"/jobs/new?like={first.id}", 409)
            assert "runs again as job" in console.does(page, "retry")
        again = client.job(member)
        assert (again.id != first.id, again.slurm) == (True, first.slurm)

    def test_an_allocation_is_not_retried(self, client):
        job = client.submit_slurm(spec(kind="salloc"))
        client.cancel(job.id)
        client.wait(job.id, timeout=60)
        with pytest.raises(RefusedError, match="Run salloc again"):
            client.retry(job.id)
