"""One person's slow work holds up nobody else."""

import asyncio
import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlmodel import select

from allot_api.admission import dry_run_queue
from allot_api.infra.request_queue import FairQueuing, RequestQueues
from allot_budget.accounting import reports
from allot_budget.notifications import delivery
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.usage import UsageQuery
from allot_protocol.settings.site import SiteFile
from allot_store.seed import seed
from allot_store.tables.api import JobRow, UserRow
from allot_store.tables.budget import NotificationRow
from tests.harness import is_alive, wait_for, webhooks

JOB = {"command": ["true"]}


@contextlib.contextmanager
def frozen(*processes):
    """Stands for work that takes very long."""
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.send_signal(signal.SIGSTOP)
            stack.callback(process.send_signal, signal.SIGCONT)
        yield


@pytest.mark.slow
def test_dry_runs_wait_in_a_process_of_their_own_which_may_die(live, member):
    member.waiting(elsewhere := member.submit(["true"], clusters=["planned"]), "too_large")
    for spare in live.child("api").children():
        spare.kill()
        wait_for(lambda spare=spare: not spare.is_running())
    assert member.post("/jobs", JOB, dry_run=True)["starts_now"]
    (process,) = live.child("api").children()
    with ThreadPoolExecutor(6) as pool:
        with frozen(process):
            flood = [pool.submit(member.post, "/jobs", JOB, dry_run=True) for _ in range(6)]
            assert member.ended(member.submit(["true"]))["state"] == "succeeded"
            assert "allot change" in live.admin.output("why", elsewhere)
            assert not any(each.done() for each in flood)
        assert all(each.result()["starts_now"] for each in flood)
    member.output("cancel", elsewhere)
    process.kill()
    wait_for(lambda: not process.is_running())
    assert member.post("/jobs", JOB, dry_run=True)["starts_now"]


async def test_a_persons_dry_runs_are_served_one_at_a_time_beside_their_other_requests():
    served, may_answer = [], asyncio.Event()

    async def app(scope, receive, send):
        served.append(scope["path"])
        await may_answer.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    slow = ["/v1/jobs?dry_run=true", "/v1/jobs/1?dry_run=1", "/v1/jobs/1/idle-clusters"]
    quick = ["/v1/jobs/cancel?dry_run=true", "/v1/jobs/2?dry_run=false", "/v1/jobs/3", "/v1/me"]
    transport, token = httpx.ASGITransport(FairQueuing(app, RequestQueues())), {"Authorization": "Bearer one"}
    async with httpx.AsyncClient(transport=transport, base_url="http://site", headers=token) as http:
        requests = asyncio.gather(*map(http.post, slow + quick))
        while "/v1/me" not in served:
            await asyncio.sleep(0)
        assert served == ["/v1/jobs", "/v1/jobs/cancel", "/v1/jobs/2", "/v1/jobs/3", "/v1/me"]
        may_answer.set()
        await requests


async def test_each_person_has_one_place_in_the_queue_and_the_queue_has_a_limit(monkeypatch):
    order = []

    async def in_a_process(_function, _url, work, cancellable):
        await asyncio.sleep(0)
        order.append(work)

    monkeypatch.setattr("anyio.to_process.run_sync", in_a_process)
    queue = dry_run_queue.DryRunQueue(type("Database", (), {"url": ""}), RequestQueues())
    people = ["flooder"] * (dry_run_queue.MOST_WAITING - 1) + ["other", "late"]
    *_, refusal = await asyncio.gather(*(queue._in_turn(each, each) for each in people), return_exceptions=True)
    assert (order.index("other"), len(order), refusal.problem.status) == (1, dry_run_queue.MOST_WAITING, 429)


def test_notifications_pass_slow_work_and_the_worker_starts_anew_if_a_part_dies(start_site):
    with webhooks() as (hooks, posts):
        site = start_site({"notifications": {"webhooks": [hooks]}}, virtual="1x1")
        admin, parts = site.admin, (worker := site.child("worker")).children()
        with frozen(*parts):
            edit = admin.edit_of({"op": "set_share", "path": "default", "share": 2})
            preview = f"/budgets/previews/{admin.post('/budgets/edits', edit, preview=True)['preview']}"
            report = f"/usage/reports/{admin.post('/usage/reports', {})['id']}"
            admin.submit(["true"], notify=[hooks])
            wait_for(lambda: posts, "the notification")
            assert admin.get(preview)["state"] == admin.get(report)["state"] == "pending"
        wait_for(lambda: admin.get(preview)["state"] == admin.get(report)["state"] == "ready")

        parts[0].kill()
        wait_for(lambda: not any(is_alive(each.pid) for each in (worker, *parts)), "the old worker's end")
        report = f"/usage/reports/{admin.post('/usage/reports', {})['id']}"
        wait_for(lambda: admin.get(report)["state"] == "ready")


def test_a_person_has_only_a_few_reports_in_the_queue(database):
    def ask(name):
        with database.writing() as session:
            return reports.request(session, session.get_one(UserRow, name), UsageQuery(), units.now()).id

    with database.writing() as session:
        seed(session, SiteFile(budgets=[{"name": "lab", "members": ["ada"]}]), None)
    first, *_ = [ask("ada") for _ in range(reports.MOST_PENDING)]
    with pytest.raises(ProblemError, match="limit for one person"):
        ask("ada")
    assert ask("admin")
    reports.build(database, first, units.now())
    assert ask("ada")


def test_a_webhook_that_hangs_holds_up_only_its_own_person(database):
    may_answer, count = threading.Event(), 30

    def status_for(path, _):
        return 200 if path != "/hangs" or may_answer.wait(60) else 500

    def add(owner, path):
        with database.writing() as session:
            session.add(job := JobRow(owner=owner, name=None, budget_id=None, free=True, spec={}, submitted_at=0))
            session.flush()
            about = {"id": str(job.id), "subject": str(job.id), "job_id": job.id, "attempt": 1, "event": "finished"}
            times = {"at": job.id, "due_at": 0, "tries": 0}
            session.add(NotificationRow(destination=hooks + path, text="", state="pending", **about, **times))

    with webhooks(status_for) as (hooks, posts), ThreadPoolExecutor(1) as pool:
        with database.writing() as session:
            site = SiteFile(budgets=[{"name": "lab", "members": ["ada"]}], notifications={"webhooks": [hooks]})
            seed(session, site, None)
        for _ in range(count):
            add("ada", "/hangs")
        delivering = pool.submit(delivery.deliver, database)
        try:
            wait_for(lambda: len(posts) >= delivery.FOR_ONE_PERSON)
            add("admin", "/answers")
            wait_for(lambda: posts[-1].path == "/answers")
            assert len(posts) == delivery.FOR_ONE_PERSON + 1
        finally:
            may_answer.set()
        delivering.result()
    with database.reading() as session:
        assert session.exec(select(NotificationRow.state)).all() == ["sent"] * (count + 1)
