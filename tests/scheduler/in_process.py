"""The real API, budget edits, scheduler and agent state machines in one process, on a pretend clock."""

import asyncio
import contextlib
import functools
import itertools
from unittest import mock

import httpx
from fastapi import FastAPI

from allot_agent.control_plane.state import NodeState, Start, Stop
from allot_api.context import Context, Setup
from allot_api.routes.agents import node
from allot_api.routes.jobs import bookings, details, groups, submitting
from allot_api.routes.site import maintenance, nodes, rollouts
from allot_api.routes.site import settings as site
from allot_budget.approvals.proposals import Mode, propose
from allot_budget.edits import dated_edits
from allot_core.model.endings import Ending, EndingKind
from allot_protocol.base import units
from allot_protocol.models.budget_edits import Edit
from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_protocol.settings.site import SiteFile
from allot_protocol.wire.serving import answer_with_problems
from allot_scheduler.inputs.outbox import StaleError
from allot_scheduler.leader import Standby
from allot_store.blobs.stores import FolderStore
from allot_store.budget_edits import changes as budget_changes
from allot_store.budget_edits.tree import current_version
from allot_store.repositories.identity import add_token
from allot_store.seed import seed
from allot_store.tables.api import UserRow

START = 1_800_000_000_000
HARDWARE = {
    "gpus": 8,
    "gpu_model": None,
    "virtual": True,
    "millicpus": 64_000,
    "memory": 2**39,
    "address": "host",
    "protocol": PROTOCOL_VERSION,
}
_EXCHANGES = 4


class Agent:
    """Its processes start at once, run until they are ended, and stop at once."""

    def __init__(self, token):
        self.token, self.state, self.running = token, NodeState(itertools.count(5000).__next__), {}
        self.is_silent, self.extras = False, {}

    def obey(self, orders, now):
        self.state.ordered(orders)
        for instruction in self.state.converge(now):
            if isinstance(instruction, Start):
                self.running[instruction.replica] = now
                self.state.observed(instruction.replica, now, None)
            elif isinstance(instruction, Stop):
                self.end(instruction.replica, Ending(EndingKind.STOPPED, now, 143))

    def end(self, replica, ending):
        self.state.observed(replica, self.running.pop(replica), ending)
        self.state.logs_shipped(replica)

    def report(self, now):
        return self.state.report(now).model_copy(update=self.extras)


@functools.cache
def _api():
    """One for all sites, since its routes take seconds to build."""
    app = FastAPI()
    for routes in (node, bookings, groups, details, submitting, maintenance, nodes, rollouts, site):
        app.include_router(routes.router, prefix="/v1")
    answer_with_problems(app)
    return app


class InProcessSite:
    """It has no Redis: the test carries the messages."""

    def __init__(self, stack, database, folder, scheduler_class, settings=None):
        self.database, self.now, self.agents, self._scheduler_class = database, START, {}, scheduler_class
        stack.enter_context(mock.patch.object(units, "now", self._clock))
        with database.writing() as session:
            seed(session, SiteFile.model_validate(settings or {}), "account")
            add_token(session, "admin", "", "secret")
        with mock.patch("allot_protocol.wire.streams.connect"), mock.patch("allot_api.context.SchedulerBell"):
            self.context = Context(database, None, Setup("redis://none", "redis://none", FolderStore(folder), None))
        _api().state.context, self._runner = self.context, stack.enter_context(asyncio.Runner())
        self._http = httpx.AsyncClient(transport=httpx.ASGITransport(_api()), base_url="http://api/v1", trust_env=False)
        self.lead = Standby(database, self._clock).try_to_lead()
        self.restart()

    def _clock(self):
        return self.now

    @property
    def core(self):
        return self.scheduler.site

    def request(self, method, path, body=None, token="secret"):
        return self._runner.run(
            self._http.request(method, path, json=body, headers={"Authorization": f"Bearer {token}"})
        )

    def has_node(self, name):
        return self.request("GET", f"/nodes/{name}").is_success

    def call(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def submit(self, **spec):
        return self.call("POST", "/jobs", {"command": ["true"], **spec})["id"]

    def job(self, job_id):
        return self.call("GET", f"/jobs/{job_id}")

    def add_node(self, name, cluster=None, **hardware):
        self.agents[name] = Agent(self.call("POST", "/nodes", {"name": name, "cluster": cluster})["token"])
        assert self.join(name, **hardware).is_success

    def join(self, name, **hardware):
        return self.request("POST", "/agent/join", HARDWARE | hardware, self.agents[name].token)

    def edit(self, *changes, **terms):
        with self.database.writing() as session:
            edit = Edit(version=current_version(session), changes=list(changes), **terms)
            admin = session.get_one(UserRow, "admin")
            return propose(
                session, admin, edit, lambda old: budget_changes.after_changes(old, edit.changes), Mode.APPLY, self.now
            )

    def restart(self):
        self.scheduler = self._scheduler_class(self.database, self.lead, self.now)

    def settle(self):
        """The scheduler and the agents answer each other until they have no more to say, or a few times."""
        dated_edits.take_due_steps(self.database, self.now)
        for _ in range(_EXCHANGES):
            self.now += 1
            heard = {name: agent for name, agent in self.agents.items() if not agent.is_silent}
            reports = {name: agent.report(self.now) for name, agent in heard.items()}
            try:
                orders = self.scheduler.step(reports, True, self.now)
            except StaleError:
                self.restart()
                orders = self.scheduler.step(reports, True, self.now)
            self.scheduler.explain(self.now)
            for name in orders.keys() & heard.keys():
                heard[name].obey(orders[name], self.now)
            if not orders:
                return


@contextlib.contextmanager
def in_process_site(*arguments, **options):
    with contextlib.ExitStack() as stack:
        yield InProcessSite(stack, *arguments, **options)
