"""A site's database with jobs in every state, and a client that asks the API's own code about it with no server."""

import contextlib
import json
import time

from pydantic import ValidationError
from sqlmodel import select

from allot.errors import RefusedError
from allot_api.admission.admit import admit
from allot_api.admission.slurm.names import SiteNames
from allot_api.infra.site_cache import SiteCache
from allot_api.slurm_reports.associations import add_standings, add_use_by_person, associations
from allot_api.slurm_reports.job_search import find_jobs
from allot_api.slurm_reports.jobs import job_page
from allot_api.slurm_reports.nodes import slurm_nodes
from allot_api.slurm_reports.users import Users
from allot_protocol.base.fields import FROM_FILE
from allot_protocol.jobs.slurm_filter import SlurmJobFilter
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.budgets import Budgets
from allot_protocol.models.nodes import PROTOCOL_VERSION, Hardware
from allot_protocol.settings.site import SiteFile
from allot_protocol.views.base import from_json
from allot_protocol.views.slurm_reports import JobPage
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables import AttemptRow, GroupRow, JobRow, JobStatusRow, NodeRow, NodeStatusRow, UserRow

NOW = int(time.time()) * 1000
MINUTE = 60_000
SETTINGS = {
    "clusters": [{"name": "big", "gpu_type": "H100", "labels": {"net": "ib"}}, {"name": "small"}],
    "classes": {"long": {}},
    "budgets": [
        {
            "name": "lab",
            "share": 3,
            "managers": ["bob"],
            "children": [{"name": "vision", "members": ["ann"], "cap": 8}, {"name": "speech", "share": 3}],
        },
        {"name": "guests"},
    ],
    "slurm": {"cluster_name": "old", "def_mem_per_cpu": "2G"},
}
ACCOUNTS = {"ann": "ann1", "bob": "shared", "cat": "shared"}
_HARDWARE = {"agent_id": "a", "address": "10.0.0.1", "gpu_model": "G", "virtual": True, "protocol": PROTOCOL_VERSION}
_STATUS = {"line": None, "held": False, "cancelled": False, "retries_used": 0, "launch_failures": 0, "ran_for": 0}


def run(outcome=None, exit_code=None, *, since=-20, until=-10, nodes=("g1",), **ending):
    """Describes an attempt. Its times are in minutes from now, and one with no outcome still runs."""
    ending = outcome and {"kind": "exited", "exit_code": exit_code, **ending}
    need = {"gpus": 2, "millicpus": 1000, "memory": 2 * 2**30}
    return {
        "replicas": [{"node": node, "gpus": [0, 1], "need": need, "ending": ending} for node in nodes],
        **dict.fromkeys(("started_at", "running_at", "protected_until"), NOW + since * MINUTE),
        "ended_at": outcome and NOW + until * MINUTE,
        "outcome": outcome,
        "exit_code": exit_code,
        "stop": None,
    }


class StoredSite:
    def __init__(self, database):
        self.database, self.cache, self.reader, self.page_size = database, SiteCache(), "ann", 5000

    def set_up(self):
        migrate(self.database)
        with self.database.writing() as session:
            seed(session, SiteFile.model_validate(SETTINGS, context=FROM_FILE), None)
            session.merge(UserRow(name="boss", admin=True))
            for name, account in ACCOUNTS.items():
                session.merge(UserRow(name=name, account=account))
        for name, cpus in (("g1", 64), ("g2", 32), ("g10", 64)):
            self.add_node(name, cpus=cpus)

    def add(self, *rows):
        with self.database.writing() as session:
            for row in rows:
                session.add(row)
                session.flush()

    def add_node(self, name, cpus=64, state="ready", drains=(), **hardware):
        sizes = {"gpus": 8, "millicpus": cpus * 1000, "memory": 2**38}
        stored = Hardware(**_HARDWARE, **sizes, **hardware).model_dump()
        known = {"seen_at": NOW, "withheld": [], "idle_gpus": 8, "jobs": [], "drained_by": None, "reachable": True}
        status = NodeStatusRow(name=name, **sizes, **known, state=state, drains=dict(drains))
        self.add(NodeRow(name=name, cluster="big", token_digest=name, hardware=stored), status)

    def job(self, state="queued", *runs, owner="ann", spec=(), row=(), status=(), **record):
        """Stores a job as if the scheduler had taken it this far, and returns its id."""
        fields = {"command": ["job.sh", "x"], "name": "job", "workdir": "/w", "slurm": record} | dict(spec)
        with self.database.reading() as session:
            site, user = (self.cache.inventory(session), self.cache.budgets(session)), session.get(UserRow, owner)
            new = admit(*site, user, JobSpec.model_validate(fields), NOW - 30 * MINUTE)
        columns = {name: getattr(new, name) for name in ("owner", "name", "budget_id", "free", "spec", "submitted_at")}
        self.add(job := JobRow(**columns | dict(row)))
        ended_at = None if state in ("queued", "running", "stopping") else runs[-1]["ended_at"] if runs else NOW
        progress = {"state": state, "attempts": len(runs), "ended_at": ended_at, "exit_code": None, "note": ""}
        known = {"job_id": job.id, "owner": owner, "budget_id": job.budget_id, "queued_at": job.submitted_at}
        common = {"job_id": job.id, "cluster": "big", "rate": 2000, "start_reason": "", "end_reason": ""}
        self.add(
            JobStatusRow(**known | _STATUS | progress | dict(status), truce=None),
            *(AttemptRow(number=number, **common, **each) for number, each in enumerate(runs, 1)),
        )
        return job.id

    def array(self, members, limit=None):
        """Stores an array from the state and the runs of each index, and returns its id."""
        self.add(group := GroupRow(owner="ann", name="job", limit=limit, submitted_at=NOW))
        ids = [self.job(*each, row={"group_id": group.id, "member": index}) for index, each in members.items()]
        with self.database.writing() as session:
            for job in session.exec(select(JobRow).where(JobRow.group_id == group.id)):
                job.spec = job.spec | {"slurm": job.spec["slurm"] | {"array_job_id": str(ids[0])}}
        return ids[0]

    # The client's methods.

    @contextlib.contextmanager
    def _asking(self):
        with self.database.reading() as session:
            names = SiteNames(self.cache.inventory(session), self.cache.budgets(session))
            yield session, session.get(UserRow, self.reader), names

    def slurm_jobs(self, ids, **filters):
        try:
            wanted = SlurmJobFilter(job=ids, limit=self.page_size, **filters)
        except ValidationError as error:
            raise RefusedError(error.errors()[0]["msg"], 422) from None
        while wanted:
            with self._asking() as (session, reader, _):
                found = find_jobs(session, reader.name, wanted, NOW)
                page = from_json(JobPage, json.loads(job_page(session, self.cache, reader, wanted, found, NOW)))
            yield page
            wanted = page.next and SlurmJobFilter(**vars(wanted) | {"cursor": page.next})

    def slurm_names(self):
        with self._asking() as (_, reader, names):
            return names.view(reader)

    def slurm_nodes(self):
        with self._asking() as (session, reader, names):
            settings = self.cache.inventory(session).settings
            return slurm_nodes(session, settings, names.view(reader), Users(session, reader.name))

    def slurm_associations(self, usage=False):
        with self._asking() as (session, reader, names):
            answer = associations(session, names, budgets := self.cache.budgets(session), reader.name)
            if usage:
                add_use_by_person(session, answer, budgets, reader.name, NOW - 60 * MINUTE, NOW)
                add_standings(answer, Budgets.model_validate(self.standings))
        return answer
