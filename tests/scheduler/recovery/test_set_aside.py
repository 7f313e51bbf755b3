"""A record that the scheduler fails on is set aside, and all else goes on."""

import contextlib
from collections import Counter

import pytest
from sqlalchemy import text
from sqlmodel import select

from allot_api.operations.doctor.records import check_records
from allot_core import schedule
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.base.resources import MILLI
from allot_core.model.endings import Ending, EndingKind
from allot_core.state.site import Site
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_scheduler.outputs import explainer
from allot_scheduler.recovery import search
from allot_scheduler.recovery.guard import RecoveringScheduler, StuckError
from allot_store import journal
from allot_store.repositories.spans import load_charges
from allot_store.snapshot import trial
from allot_store.snapshot.set_aside import set_aside_records
from allot_store.tables.api import JobRow
from allot_store.tables.scheduler import ChargeRow
from tests.scheduler.in_process import in_process_site

SETTINGS = {"budgets": [{"name": "a"}, {"name": "b"}]}
on_sqlite = pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)


@pytest.fixture
def site(database, tmp_path):
    with in_process_site(database, tmp_path, RecoveringScheduler, SETTINGS) as site:
        site.add_node("n1")
        site.add_node("n2")
        site.settle()
        yield site


def submit(site, **spec):
    return site.submit(**{"budget": "a"} | spec)


def run(site, **spec):
    job = submit(site, **spec)
    site.settle()
    return job


def states(site, *jobs):
    return [site.job(job)["state"] for job in jobs]


def sql(site, statement):
    with site.database.writing() as session:
        result = session.connection().execute(text(statement))
        return result.all() if result.returns_rows else None


def set_aside(site):
    with site.database.reading() as session:
        return {f"{kind} {name}".strip() for kind, name in set_aside_records(session)}


def alerts(site):
    with site.database.reading() as session:
        return [row.details["text"] for row in journal.unhandled(session, [journal.Topic.ALERT])]


def findings(site):
    with site.database.reading() as session:
        return check_records(session)


def restart(site):
    site.restart()
    site.settle()


@contextlib.contextmanager
def bug(owner, name, strikes):
    """Has a function of the core raise whenever its arguments are these."""
    original = getattr(owner, name)

    def buggy(*arguments, **options):
        if strikes(*arguments):
            raise ZeroDivisionError("planted")
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, buggy)
        yield


def at_the_start_of(is_hit):
    return bug(Site, "start", lambda _, job, nodes, *rest: is_hit(job, nodes))


def in_each_pass(is_hit):
    return bug(schedule, "refresh_entitlements", lambda core, _: is_hit(core))


@pytest.mark.slow
def test_a_job_that_the_core_fails_on_waits_is_named_and_runs_once_that_is_mended(site):
    with at_the_start_of(lambda job, _: job.priority == 13):
        before, bad, after = submit(site), submit(site, priority=13), submit(site)
        site.settle()
        later = run(site)
        assert states(site, before, bad, after, later) == ["running", "queued", "running", "running"]
        (finding,) = findings(site)
        assert finding.verdict == "failed"
        assert f"has set job {bad} aside, since it fails on that: ZeroDivisionError: planted." in finding.detail
        assert f"`allot cancel {bad}`" in finding.remedy
        assert site.job(bad)["waiting"]["reason"] == "set_aside"
        restart(site)
        assert alerts(site) == [f"{finding.detail} {finding.remedy}"]
    restart(site)
    assert (states(site, bad), set_aside(site), findings(site)[0].verdict) == (["running"], set(), "ok")


@on_sqlite
def test_a_change_has_a_job_tried_again(site):
    with at_the_start_of(lambda job, _: job.priority == 13):
        bad = run(site, priority=13)
        site.call("PATCH", f"/jobs/{bad}", {"priority": 1})
        site.settle()
    assert (states(site, bad), set_aside(site)) == (["running"], set())


@pytest.mark.slow
def test_an_attempt_whose_record_cannot_be_read_keeps_running_and_keeps_its_gpus(site):
    bad = run(site, gpus=8)
    (stored,) = sql(site, f"SELECT CAST(terms AS TEXT) FROM job_status WHERE job_id = {bad}")[0]
    sql(site, f"""UPDATE job_status SET terms = '{{"lost": 1}}' WHERE job_id = {bad}""")
    restart(site)
    other, waiting = run(site, gpus=8), run(site, gpus=8)
    assert (set_aside(site), states(site, other, waiting)) == ({f"job {bad}"}, ["running", "queued"])
    assert list(site.agents["n1"].running) == [(bad, 1, 0)]
    assert f"has set job {bad} aside" in site.job(bad)["attempts"][0]["notices"][0]

    site.agents["n1"].end((bad, 1, 0), Ending(EndingKind.EXITED, ended_at := site.now, 0))
    site.now += 20_000
    site.settle()
    assert states(site, waiting) == ["queued"]
    sql(site, f"UPDATE job_status SET terms = '{stored}' WHERE job_id = {bad}")
    restart(site)
    assert states(site, bad, waiting) == ["succeeded", "running"]
    assert sql(site, f"SELECT until FROM charges WHERE job_id = {bad}") == [(ended_at,)]


@pytest.mark.slow
def test_cancelling_ends_a_job_that_cannot_be_read_and_those_that_waited_for_it(site):
    bad = run(site, gpus=8)
    after, after_end, unseen = run(site, after=[bad]), run(site, after_end=[bad]), submit(site)
    with site.database.writing() as session:
        for row in (session.get_one(JobRow, int(job)) for job in (bad, unseen)):
            row.spec = {}
    restart(site)
    assert set_aside(site) == {f"job {bad}", f"job {unseen}"}
    assert states(site, after, after_end) == ["queued", "queued"]
    for job in (bad, unseen):
        site.call("POST", f"/jobs/{job}/cancel", {"force": True})
    site.settle()
    assert states(site, bad, unseen, after, after_end) == ["cancelled", "cancelled", "cancelled", "running"]
    assert (set_aside(site), sql(site, "SELECT * FROM outbox WHERE topic = 'job'")) == (set(), [])
    assert (bad, 1, 0) not in site.agents["n1"].running
    with site.database.reading() as session:
        assert session.exec(select(ChargeRow).where(ChargeRow.job_id == int(bad))).one().until is not None


@on_sqlite
@pytest.mark.slow
def test_a_sweep_that_fails_is_set_aside_without_its_neighbours_and_is_not_taken_to_have_ended(site, monkeypatch):
    monkeypatch.setattr(search, "_SURE_TRIALS", 8)
    monkeypatch.setattr(search, "_MORE_FOR_SECONDS", 0)
    sweep = {
        "job": {"command": ["echo", "{n}"], "budget": "a", "priority": 13},
        "grid": {"n": list(map(str, range(40)))},
    }
    with at_the_start_of(lambda job, _: job.priority == 13):
        before, group, after = submit(site), site.call("POST", "/groups", sweep)["id"], submit(site)
        site.settle()
        follower = run(site, after_end=[group])
    assert (len(set_aside(site)), len(alerts(site))) == (40, 5)
    assert states(site, before, after, follower) == ["running", "running", "queued"]
    assert "35 more jobs" in findings(site)[-1].detail


@on_sqlite
@pytest.mark.slow
def test_a_node_is_blamed_and_not_the_job_that_runs_without_it(site):
    with at_the_start_of(lambda _, nodes: nodes[0].name == "n1"):
        job = run(site)
        assert (set_aside(site), site.job(job)["attempts"][0]["placement"][0]["node"]) == ({"node n1"}, "n2")
        assert site.call("GET", "/nodes/n1")["state"] == "needs_human"
    site.call("POST", "/nodes/n1/resume")
    site.settle()
    assert (set_aside(site), site.call("GET", "/nodes/n1")["state"]) == (set(), "ready")


def test_the_jobs_of_a_node_that_cannot_be_read_go_on_until_it_is_removed(site):
    job = run(site, gpus=8)
    sql(site, """UPDATE node_status SET devices = '{"instances": 7}' WHERE name = 'n1'""")
    restart(site)
    assert (set_aside(site), list(site.agents["n1"].running)) == ({"node n1"}, [(job, 1, 0)])
    site.call("DELETE", "/nodes/n1")
    del site.agents["n1"]
    site.settle()
    site.now += HOUR
    site.settle()
    assert set_aside(site) == set()
    assert [attempt["outcome"] for attempt in site.job(job)["attempts"]] == ["lost", None]


@on_sqlite
def test_a_job_that_is_cancelled_on_a_node_that_is_set_aside_is_stopped_and_its_neighbour_is_not(site):
    job, beside = run(site, nodelist=["n1"]), run(site, nodelist=["n1"])
    sql(site, """UPDATE node_status SET devices = '{"instances": 7}' WHERE name = 'n1'""")
    restart(site)
    site.call("POST", f"/jobs/{job}/cancel", {"force": True})
    site.agents["n1"].is_silent = True  # So the first orders are lost.
    site.settle()
    site.now, site.agents["n1"].is_silent = site.now + 5000, False
    site.settle()
    assert (set_aside(site), "n1" in site.scheduler.node_names) == ({"node n1"}, True)
    assert (states(site, job), list(site.agents["n1"].running)) == (["cancelled"], [(beside, 1, 0)])


@pytest.mark.parametrize("way_out", ["cancel", "mend"])
def test_a_job_that_is_set_aside_inside_a_booking_does_not_pay_twice(site, way_out):
    site.call("POST", "/bookings", {"budget": "a", "gpus": 8, "until": to_datetime(site.now + DAY).isoformat()})
    site.settle()
    job, start = run(site, gpus=4), site.now
    with in_each_pass(lambda core: job in core.jobs):
        restart(site)
        assert set_aside(site) == {f"job {job}"}
        site.now += MINUTE
        if way_out == "cancel":
            site.call("POST", f"/jobs/{job}/cancel", {"force": True})
            site.restart()
        else:
            site.agents["n1"].end((job, 1, 0), Ending(EndingKind.EXITED, site.now, 0))
    site.now += MINUTE
    restart(site)
    with site.database.reading() as session:
        paid = Counter()
        for charge in load_charges(session, start):
            paid[charge.job_id] += charge.within(start, start + 2 * MINUTE) / MILLI / MINUTE
    assert paid == pytest.approx({job: 4, "": 12}, abs=0.01)


def has_a_cap_of_13(core):
    return any(budget.cap == 13 for budget in core.tree.budgets.values())


def test_an_edit_that_the_core_fails_on_is_refused(site):
    with in_each_pass(has_a_cap_of_13), pytest.raises(ProblemError, match=r"not made: ZeroDivisionError: planted"):
        site.edit({"op": "set_cap", "path": "a", "cap": 13})
    assert sql(site, "SELECT count(*) FROM revisions") == [(1,)]


@pytest.mark.slow
def test_an_edit_that_got_past_its_trial_is_set_aside_and_later_ones_count(site, monkeypatch):
    job = run(site)
    with in_each_pass(has_a_cap_of_13):
        with monkeypatch.context() as patch:
            patch.setattr(trial, "_run", lambda *_: None)
            version = site.edit({"op": "set_cap", "path": "a", "cap": 13}, {"op": "create", "path": "new"}).version
        site.settle()
        site.edit({"op": "set_cap", "path": "b", "cap": 1})
        site.settle()
        jobs = run(site, budget="new"), run(site, budget="b"), run(site, budget="b")
        assert states(site, job, *jobs) == ["running", "running", "running", "queued"]
        assert set_aside(site) == {f"edit {version}"}
        assert f"`allot budgets revert {version}`" in findings(site)[0].remedy
        site.edit({"op": "set_cap", "path": "a", "cap": 12})
        site.settle()
        assert (set_aside(site), sorted(dict(site.core.tree.capped).values())) == (set(), [1, 12])


@on_sqlite
@pytest.mark.slow
def test_an_edit_that_cannot_be_read_any_more_is_set_aside_and_can_be_replaced(site):
    version = site.edit({"op": "set_calendar", "path": "a", "calendar": {"zone": "UTC"}}).version
    site.settle()
    sql(site, "UPDATE budget_terms SET rules = replace(rules, 'UTC', 'Atlantis/Capital')")
    restart(site)
    assert (set_aside(site), states(site, run(site))) == ({f"edit {version}"}, ["running"])
    site.edit({"op": "set_calendar", "path": "a", "calendar": {"zone": "Europe/Berlin"}})
    site.settle()
    assert set_aside(site) == set()


def test_settings_are_refused_or_else_set_aside_for_the_earlier_ones(site, monkeypatch):
    site.call("PUT", "/site", {"policy": {"max_promises": 5}})
    with in_each_pass(lambda core: core.policy.max_promises == 13):
        refusal = site.request("PUT", "/site", bad := {"policy": {"max_promises": 13}})
        assert (refusal.status_code, "ZeroDivisionError: planted" in refusal.text) == (422, True)
        monkeypatch.setattr(trial, "_run", lambda *_: None)
        for _ in range(2):
            site.call("PUT", "/site", bad)
            assert states(site, run(site)) == ["running"]
            assert (set_aside(site), site.core.policy.max_promises) == ({"settings"}, 5)
        site.call("PUT", "/site", {"policy": {"max_promises": 6}})
        site.settle()
    assert (set_aside(site), site.core.policy.max_promises) == (set(), 6)


@on_sqlite
def test_a_booking_that_is_set_aside_holds_and_pays_nothing_and_can_be_cancelled(site):
    asked = {"budget": "b", "gpus": 8, "until": to_datetime(site.now + HOUR).isoformat()}
    booking = site.call("POST", "/bookings", asked)["id"]
    site.settle()
    with in_each_pass(lambda core: core.bookings):
        restart(site)
        assert (set_aside(site), states(site, run(site, gpus=8, replicas=2))) == ({f"booking {booking}"}, ["running"])
        assert sql(site, "SELECT * FROM booked_charges WHERE until IS NULL") == []
        site.call("POST", f"/bookings/{booking}/cancel")
        restart(site)
    assert (set_aside(site), site.call("GET", f"/bookings/{booking}")["state"]) == (set(), "cancelled")


@on_sqlite
@pytest.mark.parametrize(
    ("damage", "culprit"),
    [
        ("UPDATE jobs SET spec = 'no JSON' WHERE id = 2", "job 2"),
        ("UPDATE job_status SET gate = 'new', gate_details = '[1]' WHERE job_id = 2", "job 2"),
        ("UPDATE attempts SET replicas = '[{}]' WHERE job_id = 2", "job 2"),
        ("DELETE FROM charges WHERE job_id = 2", "job 2"),
        ("UPDATE charges SET lane = 'new' WHERE job_id = 2", "job 2"),
        ("UPDATE charges SET lane = 'new' WHERE job_id = 1", "history"),
        ("UPDATE node_status SET health = 'no JSON' WHERE name = 'n2'", "node n2"),
        ("UPDATE maintenance_windows SET repeat = 'never', zone = 'UTC'", "window 1"),
        ("UPDATE budget_terms SET share = 'many' WHERE name = 'b'", "edit 1"),
        ("INSERT INTO outbox (id, topic, details) VALUES (99, 'booking', '{\"id\": 7}')", "event 99"),
    ],
)
@pytest.mark.slow
def test_whatever_is_damaged_is_found(site, damage, culprit):
    site.call("POST", f"/jobs/{run(site)}/cancel", {"force": True})
    site.call("POST", "/maintenance", {"cluster": "main", "at": "2100-01-01T00:00:00Z", "length": "1h"})
    run(site)
    waiting = submit(site)
    sql(site, damage)
    restart(site)
    assert (set_aside(site), site.core.jobs[waiting].state) == ({culprit}, "running")


@on_sqlite
def test_a_failure_that_does_not_come_again_sets_nothing_aside(site):
    strikes = iter([True])
    with bug(schedule, "run_pass", lambda *_: next(strikes, False)):
        assert (states(site, run(site)), set_aside(site), alerts(site)) == (["running"], set(), [])


@on_sqlite
def test_a_line_that_cannot_be_explained_holds_up_nothing(site):
    with bug(explainer, "why_waiting", lambda *_: True):
        running, waiting = run(site, gpus=8, replicas=2), run(site, min_runtime="0")
        site.now += MINUTE // 6
        site.settle()
    assert (states(site, running), site.job(waiting)["waiting"]["reason"]) == (["running"], "unexplained")


@on_sqlite
def test_a_failure_that_no_record_explains_raises_one_alert_and_stops_no_job(site):
    job = run(site)
    with in_each_pass(lambda _: True):
        for _ in range(2):
            with pytest.raises(StuckError):
                restart(site)
    assert (len(alerts(site)), "fails whatever it sets aside" in findings(site)[0].detail) == (1, True)
    restart(site)
    assert (set_aside(site), states(site, job), len(site.job(job)["attempts"])) == (set(), ["running"], 1)
