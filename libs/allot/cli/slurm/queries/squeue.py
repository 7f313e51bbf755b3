"""`squeue`, which lists the jobs that wait or run, or their steps."""

import copy
import socket
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect, tell
from allot.cli.slurm.queries.squeue_fields import DETAILS, job_fields, step_fields
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.aligned import Fields, name_the_cluster, print_rows, repeat
from allot.cli.slurm.reports.job_rows import JobRow, StepRow, fold_arrays
from allot.cli.slurm.reports.selection import (
    MIN_JOB_AGE,
    STATES,
    Chosen,
    fetch,
    fetch_steps,
    parse_ids,
    state_named,
    user_names,
    words,
)
from allot.cli.slurm.values.host_lists import expand_hosts

if TYPE_CHECKING:
    from allot.client import Client

COMMAND = Command(
    "squeue",
    "[OPTIONS]",
    "Lists the jobs that wait or run, or their steps.",
    (
        honoured("-A, --account, --accounts=LIST", "Lists only the jobs of these accounts."),
        honoured("-r, --array", "Gives each waiting member of an array a line of its own."),
        hint("--array-unique", "Members that differ in state, hold, name or partition are never folded together."),
        options.CLUSTERS,
        hint("--expand-patterns", "The names of output files are always filled in.", since="24.05"),
        honoured("-o, --format=FORMAT", 'Chooses the columns by letters, as in "%.10i %j".'),
        honoured("-O, --Format=FIELDS", "Chooses the columns by names, as in jobid:10,name."),
        options.ITERATE,
        honoured("-j, --jobs[=IDS]", "Lists only these jobs, arrays and members of arrays."),
        honoured("-L, --licenses=LIST", "Lists only the jobs that named one of these licenses."),
        honoured("-l, --long", "Adds the time limit, and writes states in full."),
        honoured("--me", "Lists only your own jobs."),
        honoured("-n, --name=LIST", "Lists only the jobs with one of these names."),
        honoured("--noconvert", "Writes all sizes of memory in M."),
        honoured("-w, --nodelist, --nodes=HOSTS", "Lists only the jobs on any of these nodes.", read=expand_hosts),
        honoured("-h, --noheader", "Prints no header."),
        hint("--only-job-state", "Every field is shown all the same.", since="24.05"),
        honoured("-p, --partition, --partitions=LIST", "Lists only the jobs in these partitions."),
        honoured("-P, --priority", "Lists a waiting job once for each of its partitions."),
        honoured("-q, --qos=LIST", "Lists only the jobs with one of these QOS."),
        honoured("-R, --reservation=NAME", "Lists only the jobs that named this reservation."),
        honoured("-S, --sort=LETTERS", "Sorts by these fields. A minus before one reverses it."),
        honoured("--start", "Lists the waiting jobs with the starts and the nodes that Allot has promised them."),
        honoured("-t, --states=LIST", "Lists only the jobs in these states. With `all`, also those that just ended."),
        honoured("-s, --steps[=IDS]", "Lists the steps that run, or only these."),
        honoured("-u, -U, --user, --users=LIST", "Lists only the jobs of these users."),
        honoured("-v, --verbose", "Prints the time before the list."),
        refused("--helpformat", "The letters are Slurm's, and `-o %all` shows them all.", since="23.02"),
        refused("--helpFormat", "The names are Slurm's, and `-O all` shows the main ones.", since="23.02"),
        refused("--helpstate", "The states are Slurm's, and a wrong one has them listed.", since="23.02"),
        *(*options.PARTITIONS_SHOWN, *options.FEDERATION, options.SIBLING, options.AUTOCOMPLETE),
        *options.as_data("`allot jobs --all --json`"),
    ),
    variables={
        "SQUEUE_ACCOUNT": "account",
        "SQUEUE_ALL": "all",
        "SQUEUE_ARRAY": "array",
        "SQUEUE_NAMES": "name",
        "SQUEUE_ARRAY_UNIQUE": "array-unique",
        "SQUEUE_FEDERATION": "federation",
        "SQUEUE_LOCAL": "local",
        "SQUEUE_FORMAT": "format",
        "SQUEUE_FORMAT2": "Format",
        "SQUEUE_LICENSES": "licenses",
        "SQUEUE_QOS": "qos",
        "SQUEUE_PARTITION": "partition",
        "SQUEUE_PRIORITY": "priority",
        "SQUEUE_SIBLING": "sibling",
        "SQUEUE_SORT": "sort",
        "SQUEUE_STATES": "states",
        "SQUEUE_USERS": "user",
        "SLURM_CLUSTERS": "clusters",
    },
)
_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    None: "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
_ORDERS = {"steps": "P,i", "start": "S"}
_LIVE = {"PENDING", "RUNNING", "COMPLETING"}


def main(given: Given) -> int:
    report = _Report(given)
    with connect() as client:
        repeat(given, lambda: report.print(client))
    return 0


class _Report:
    """What one command line asks for."""

    def __init__(self, given: Given) -> None:
        kind = next((name for name in _FORMATS if name and name in given), None)
        if kind in ("start", "long"):
            given = given.without(*filter(given.is_from_variable, ("format", "Format")))
        self._given, self._cluster_name, self._order = given, "", given["sort"] or _ORDERS.get(kind or "", "P,t,-p")
        # The ids may be a word of their own, although the option's value is optional.
        lists = [each for name in ("jobs", "steps") for each in given.every(name)]
        if len(given.arguments) > (True in lists):
            raise SlurmError(f"Unrecognized option: {printable(given.arguments[True in lists])}")
        self._ids = parse_ids([*(each for each in lists if each is not True), *given.arguments], "Invalid job id: {}")
        self._states = _states(words(given, "states")) or ({"PENDING"} if kind == "start" else _LIVE)
        self._fields: Fields[Any] = (
            step_fields(lambda: self._cluster_name)
            if kind == "steps"
            else job_fields(lambda: self._cluster_name, "M" if "noconvert" in given else None)
        )
        self._columns = self._fields.columns(given, _FORMATS[kind])

    def print(self, client: "Client") -> None:
        given = self._given
        found = fetch(
            client,
            self._ids,
            user=user_names(words(given, "user")),
            me="me" in given,
            name=words(given, "name"),
            partition=words(given, "partition"),
            account=words(given, "account"),
            qos=words(given, "qos"),
            ended_within=MIN_JOB_AGE if self._ids or self._states - _LIVE else None,
            details="licenses" in given or any(column.field.header in DETAILS for column in self._columns),
        )
        if len(self._ids) == 1 and not (found.rows or fetch(client, self._ids, ended_within=MIN_JOB_AGE).rows):
            raise SlurmError("slurm_load_jobs error: Invalid job id specified", bare=True)
        for user in found.unknown_users:
            tell(f"error: Invalid user: {printable(user)}")
        jobs = self._narrowed(client, [row for row in found.rows if row.job.state in self._states])
        rows: list[Any] = self._steps(client, jobs) if "steps" in given else self._folded(jobs)
        self._cluster_name = found.cluster_name
        self._fields.sort(rows, self._order)
        name_the_cluster(given, found.cluster_name)
        print_rows(self._columns, rows, header="noheader" not in given)

    def _narrowed(self, client: "Client", rows: list[JobRow]) -> list[JobRow]:
        given = self._given
        if partitions := set(words(given, "partition")):
            rows = [row for row in rows if not partitions.isdisjoint(row.partition.split(","))]
        if "reservation" in given:
            rows = [row for row in rows if row.slurm.reservation == given["reservation"]]
        if licenses := set(words(given, "licenses")):
            rows = [row for row in rows if not licenses.isdisjoint(_licenses(row))]
        if "nodelist" in given:
            nodes = {
                socket.gethostname().partition(".")[0] if each == "localhost" else each for each in given["nodelist"]
            }
            if unknown := nodes - {node.name for node in client.slurm_nodes()}:
                raise SlurmError(f"Invalid node name {min(unknown)}")
            rows = [row for row in rows if not nodes.isdisjoint(row.nodes)]
        return rows

    def _folded(self, rows: list[JobRow]) -> list[JobRow]:
        if "array" not in self._given:
            rows = fold_arrays(rows, by_index=any(each.indices for each in self._ids))
        return list(_by_partition(rows, words(self._given, "partition"))) if "priority" in self._given else rows

    def _steps(self, client: "Client", rows: list[JobRow]) -> list[StepRow]:
        steps, chosen = [step for each in fetch_steps(client, rows, running=True) for step in each], Chosen(self._ids)
        return [
            step
            for step in steps
            if not self._ids or any(each.step in (None, step.number) for each in chosen.naming(step.of))
        ]


def _states(written: list[str]) -> set[str]:
    if "all" in map(str.lower, written):
        return set(STATES)
    if wrong := [each for each in written if not state_named(each)]:
        raise SlurmError(
            f"Invalid job state specified: {printable(wrong[0])}\nValid job states include: {','.join(STATES)}"
        )
    return set(filter(None, map(state_named, written)))


def _licenses(row: JobRow) -> list[str]:
    return [each.partition(":")[0] for each in row.slurm.options.get("licenses", "").split(",")]


def _by_partition(rows: Iterable[JobRow], wanted: list[str]) -> Iterator[JobRow]:
    """Yield a waiting job's row once for each of its partitions."""
    for row in rows:
        for name in (each for each in row.partition.split(",") if each in wanted or not wanted):
            twin = copy.copy(row)
            twin.slurm = copy.copy(row.slurm)
            twin.slurm.partition = name
            yield twin
