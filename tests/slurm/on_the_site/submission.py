"""The API's side of a submission in Slurm's terms. The jobs are held, so nothing here needs a node."""

import base64
import contextlib
import sqlite3

import pytest

import allot
from allot.errors import RefusedError
from allot_protocol.slurm.fields import LARGEST_SCRIPT, SLURM_FIELDS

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
        try:
            job = client.submit_slurm(spec(reservation="course"), script=SCRIPT)
            assert (job.budget, job.clusters, job.slurm.account) == ("biology", ["main"], "biology")
            assert job.not_before > job.submitted_at
            with pytest.raises(RefusedError, match=rf"^Requested reservation is invalid.*{booking['id']} \(course\)"):
                client.submit_slurm(spec(reservation="other"), script=SCRIPT)
        finally:
            slurm_site.admin.post(f"/bookings/{booking['id']}/cancel")
