"""Reads the ids, names and states by which a command chooses jobs, and fetches those jobs and their steps."""

import contextlib
import os
import pwd
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Unpack

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.reports.job_rows import JobRow, StepRow, steps_of
from allot.cli.slurm.values.arrays import parse_array

if TYPE_CHECKING:
    from allot.client import Client
    from allot.methods.slurm_reports import SlurmJobFilters

MIN_JOB_AGE = 300
"""The seconds for which squeue and scontrol still know a job that has ended."""
MOST_JOBS = 500_000
STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
"""Each of Slurm's states of a job, with its short form."""
_MOST_NAMED_MEMBERS = 20
_ID = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,9}|\*|\[[^][]+\]))?(?:\.([0-9]{1,9}|batch|extern|interactive))?")


class JobId(NamedTuple):
    """An id as a user writes it, such as `123`, `123_4`, `123_[1-9]` or `123.0`."""

    written: str
    job: int
    indices: frozenset[int] | None
    step: str | None


def parse_ids(texts: Iterable[str], refusal: str, *, bare: bool = False, strict: bool = False) -> list[JobId]:
    """Parse lists of ids. `refusal` is the message for one that is none, with `{}` in its place.

    `strict` also refuses a list with no id in it, which is what an unset variable leaves.
    """
    ids = []
    lists = (re.findall(r"(?:\[[^][]*\]|[^,\s])+", text) or [text] * strict for text in texts)
    for written in (each for entries in lists for each in entries):
        try:
            if not (found := _ID.fullmatch(written)):
                raise ValueError(written)
            indices = (
                frozenset(parse_array(re.sub(r"%[0-9]+", "", found[2])).indices)
                if found[2] not in (None, "*")
                else None
            )
        except ValueError:
            raise SlurmError(refusal.format(printable(written[:80])), bare=bare) from None
        ids.append(JobId(written, int(found[1]), indices, found[3]))
    return ids


def state_named(written: str) -> str | None:
    return next((state for state, short in STATES.items() if written.upper() in (state, short)), None)


def words(given: Given, option: str, *, add_up: bool = False) -> list[str]:
    """Return the entries of an option's list. With `add_up`, those of all its uses count."""
    lists = given.every(option) if add_up else [given[option]]
    return [word.strip("\"'") for each in lists if isinstance(each, str) for word in each.split(",") if word]


def user_names(written: Iterable[str]) -> list[str]:
    """Put the names of this machine's accounts in the place of their uids."""

    def name(each: str) -> str:
        with contextlib.suppress(KeyError, OverflowError, ValueError):
            return pwd.getpwuid(int(each)).pw_name
        return each

    return list(map(name, written))


class Found(NamedTuple):
    """The jobs that were asked for, in the order of their ids."""

    rows: list[JobRow]
    now: int
    cluster_name: str
    unknown_users: list[str]


class Chosen:
    """Tells which of some ids name a row."""

    def __init__(self, ids: Iterable[JobId]) -> None:
        self._ids: defaultdict[int, list[JobId]] = defaultdict(list)
        for each in ids:
            self._ids[each.job].append(each)

    def naming(self, row: JobRow) -> list[JobId]:
        own = [each for each in self._ids.get(row.job.id, ()) if each.indices is None]
        if (index := row.job.array_index) is None:
            return own
        of_array = [each for each in self._ids.get(row.array_id, ()) if each.indices is None or index in each.indices]
        return of_array if row.array_id == row.job.id else own + of_array

    def rows_by_id(self, rows: Iterable[JobRow]) -> "defaultdict[JobId, list[JobRow]]":
        found: defaultdict[JobId, list[JobRow]] = defaultdict(list)
        for row in rows:
            for each in dict.fromkeys(self.naming(row)):
                found[each].append(row)
        return found


def fetch(client: "Client", ids: Sequence[JobId] = (), **filters: "Unpack[SlurmJobFilters]") -> Found:
    """Fetch the jobs that have any of these ids, if there are any, and that meet the filters."""
    asked: dict[str, None] = {}
    for each in ids:
        is_few = each.indices is not None and len(each.indices) <= _MOST_NAMED_MEMBERS
        asked |= dict.fromkeys([f"{each.job}_{index}" for index in each.indices or ()] if is_few else [str(each.job)])
    if filters.get("user"):
        filters["login"] = user_names([str(os.getuid())])[0]
    rows: dict[int, JobRow] = {}
    for page in client.slurm_jobs(list(asked), **filters):
        requests, now = page.requests, page.now
        rows.update((job.id, JobRow(job, requests[job.request], now)) for job in page.jobs)
        if len(rows) > MOST_JOBS:
            raise SlurmError(f"That is more than {MOST_JOBS:,} jobs. Ask for a shorter time, or for fewer users.")
    found = [rows[job_id] for job_id in sorted(rows)]
    if any(each.indices for each in ids):
        found = list(filter(Chosen(ids).naming, found))
    return Found(found, page.now, page.cluster_name, page.unknown_users)


def fetch_steps(client: "Client", rows: Sequence[JobRow], *, running: bool = False) -> list[list[StepRow]]:
    """Return the steps of each row, or only those that run."""
    ids = dict.fromkeys(str(row.job.id) for row in rows if row.run and row.run.has_steps)
    numbered = defaultdict(list)
    for step in client.steps(list(ids), running=running) if ids else ():
        numbered[int(step.job_id), step.attempt].append(step)
    steps = (steps_of(row, numbered.get((row.job.id, row.run.number), ())) if row.run else [] for row in rows)
    return [[step for step in each if step.ended_at is None] for each in steps] if running else list(steps)
