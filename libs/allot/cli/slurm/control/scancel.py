"""`scancel`, which cancels jobs and steps, or sends them a signal."""

import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from allot.cli.common.tables import printable
from allot.cli.slurm.allocation.nodes import hosts_of
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect, tell
from allot.cli.slurm.control.targets import DENIED, INVALID_ID, Target
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.aligned import check_cluster
from allot.cli.slurm.reports.job_rows import BATCH, JobRow
from allot.cli.slurm.reports.selection import (
    MIN_JOB_AGE,
    Chosen,
    JobId,
    fetch,
    fetch_steps,
    parse_ids,
    state_named,
    user_names,
    words,
)
from allot.cli.slurm.values.signals import parse_signal
from allot.errors import RefusedError

if TYPE_CHECKING:
    from allot.client import Client

COMMAND = Command(
    "scancel",
    "[OPTIONS] [JOB[_INDEX][.STEP]...]",
    "Cancels jobs and steps, or sends them a signal.",
    (
        honoured("-A, --account=NAME", "Takes only the jobs of this account."),
        honoured("-b, --batch", "Sends the signal to the batch script's shell alone."),
        options.CLUSTERS,
        refused("-c, --cron", "Allot has no scrontab. Cancel the job by its id.", since="23.02"),
        hint("--ctld", "Every request goes through the site."),
        honoured("-f, --full", "Sends the signal to the batch script, its children and the steps."),
        hint("-H, --hurry", "There are no burst buffers to wait for."),
        honoured("-i, --interactive", "Asks before each job."),
        honoured("--me", "Takes only your own jobs."),
        honoured("-n, --name, --jobname=NAME", "Takes only the jobs of this name."),
        honoured("-w, --nodelist=HOSTS", "Takes only the jobs on any of these nodes. With a slash it names a file."),
        honoured("-p, --partition=NAME", "Takes only the jobs in this partition."),
        honoured("-q, --qos=NAME", "Takes only the jobs with this QOS."),
        honoured("-Q, --quiet", "Says nothing of jobs that have ended."),
        honoured("-R, --reservation=NAME", "Takes only the jobs that named this reservation."),
        refused("--sibling=CLUSTER", "Use `scontrol update JobId=ID Partition=NAMES`."),
        honoured("-s, --signal=SIGNAL", "Sends this signal to the job's steps, and does not cancel it."),
        honoured("-t, --state=STATE", "Takes only the jobs that are PENDING, or RUNNING."),
        honoured("-u, --user=NAME", "Takes only the jobs of this user."),
        honoured("-v, --verbose", "Says what is done to each job."),
        honoured("--wckey=KEY", "Takes only the jobs that named this key."),
        options.AUTOCOMPLETE,
    ),
    variables={
        "SCANCEL_ACCOUNT": "account",
        "SCANCEL_BATCH": "batch",
        "SCANCEL_CTLD": "ctld",
        "SCANCEL_FULL": "full",
        "SCANCEL_HURRY": "hurry",
        "SCANCEL_INTERACTIVE": "interactive",
        "SCANCEL_NAME": "name",
        "SCANCEL_PARTITION": "partition",
        "SCANCEL_QOS": "qos",
        "SCANCEL_STATE": "state",
        "SCANCEL_USER": "user",
        "SCANCEL_VERBOSE": "verbose",
        "SCANCEL_WCKEY": "wckey",
        "SLURM_CLUSTERS": "clusters",
    },
)
_FILTERS = ("account", "me", "name", "nodelist", "partition", "qos", "reservation", "state", "user", "wckey")
_MOST_IN_ONE_REQUEST = 10_000
_SECONDS_BETWEEN_LOOKS = 0.2


def main(given: Given) -> int:
    ids = parse_ids(given.arguments, "Invalid job id {}", strict=True)
    # An unset variable in `scancel -n "$NAME"` must not leave a filter that allows every job.
    if empty := [name for name in _FILTERS if given.text(name) is not None and not given[name].strip(" \t\n,\"'")]:
        raise given.error(empty[0], "it is empty, and so chooses no job")
    if not ids and not any(name in given for name in _FILTERS):
        raise SlurmError("No job identification provided")
    if "quiet" in given and "verbose" in given:
        raise SlurmError("don't specify both --verbose (-v) and --quiet (-Q)")
    try:
        number = parse_signal(given["signal"]) if "signal" in given else None
    except ValueError:
        raise SlurmError(f"Unknown job signal: {printable(given['signal'])}", bare=True) from None
    with connect() as client:
        return _Cancellation(client, given, number).run(ids, _chosen_jobs(client, given, ids))


def _chosen_jobs(client: "Client", given: Given, ids: Sequence[JobId]) -> list[JobRow]:
    """Return the jobs that the ids and the filters choose. Filters alone take others' jobs only for an admin."""
    states = {state_named(each) for each in given.every("state")}
    if states - {"PENDING", "RUNNING", "SUSPENDED"}:
        remedy = "Valid job states are PENDING, RUNNING, and SUSPENDED"
        raise SlurmError(f"Invalid job state specified: {printable(given['state'])}\n{remedy}", bare=True)
    found = fetch(
        client,
        ids,
        user=user_names(words(given, "user")),
        me="me" in given or not (ids or "user" in given or client.me().role == "admin"),
        name=[given["name"]] if "name" in given else [],
        partition=words(given, "partition"),
        account=words(given, "account"),
        qos=words(given, "qos"),
        ended_within=MIN_JOB_AGE if ids else None,
        details="wckey" in given,
    )
    check_cluster(given, found.cluster_name)
    if found.unknown_users:
        raise SlurmError(f"Invalid user name: {printable(found.unknown_users[0])}")
    nodes, partitions = set(hosts_of(given, "nodelist")), set(words(given, "partition"))
    return [
        row
        for row in found.rows
        if (not states or row.job.state in states)
        and ("nodelist" not in given or not nodes.isdisjoint(row.nodes))
        and (not partitions or not partitions.isdisjoint(row.partition.split(",")))
        and given["reservation"] in (None, row.slurm.reservation)
        and given["wckey"] in (None, row.slurm.options.get("wckey"))
    ]


class _Cancellation:
    """Carries out one command line, and keeps its exit code."""

    def __init__(self, client: "Client", given: Given, number: int | None) -> None:
        self._client, self._given, self._status = client, given, 0
        self._signal = None if number == signal.SIGKILL else number
        """The signal to send. To be killed is to be cancelled."""

    def run(self, ids: Sequence[JobId], rows: list[JobRow]) -> int:
        named, is_filtered = Chosen(ids).rows_by_id(rows), any(name in self._given for name in _FILTERS)
        targets = [(each.written, each.step, Target(each, named[each]).narrowed_inside_a_job().rows) for each in ids]
        doomed: dict[str, JobRow] = {}
        for written, step, its_rows in targets or [(row.id, None, [row]) for row in rows]:
            live = [row for row in its_rows if row.job.ended_at is None and self._is_confirmed(row)]
            if is_filtered and (not live or (self._signal and not live[0].run)):
                continue
            if "verbose" in self._given:
                what = f"{'job' if step is None else 'step'} {written}"
                tell(f"Signal {self._signal} to {what}" if self._signal else f"Terminating {what}")
            if not any(row.job.ended_at is None for row in its_rows):
                self._is_gone(written, was_known=bool(its_rows))
            elif step is None and not self._signal:
                doomed |= {str(row.job.id): row for row in live}
            elif live:
                self._send(written, step, live)
        self._cancel(doomed)
        return self._status

    def _is_confirmed(self, row: JobRow) -> bool:
        what = f"{'Signal' if self._signal else 'Cancel'} job_id={row.id}"
        while "interactive" in self._given:
            print(f"{what} name={printable(row.job.name)} partition={row.partition} [y/n]? ", end="", flush=True)
            if (answer := sys.stdin.readline()[:1].lower()) in ("y", "n", ""):
                return answer == "y"
        return True

    def _is_gone(self, written: str, *, was_known: bool) -> None:
        """Cancelling a job that has ended is no failure, and signalling one is."""
        if self._signal and "quiet" not in self._given:
            self._fail(written, INVALID_ID)
        elif "verbose" in self._given:
            why = "Job/step already completing or completed" if was_known else INVALID_ID
            tell(f"error: Kill job error on job id {written}: {why}")

    def _fail(self, written: str, why: str, detail: object = None) -> None:
        kind = "job step" if "." in written else "job"
        tell(f"error: Kill job error on {kind} id {written}: {why}")
        if detail:
            tell(printable(str(detail)))
        self._status = 1

    def _cancel(self, rows: dict[str, JobRow]) -> None:
        # The newest first, so that the scheduler starts none in the place of one that was just cancelled.
        ids = sorted(rows, key=int, reverse=True)
        for start in range(0, len(ids), _MOST_IN_ONE_REQUEST):
            done = self._client.cancel_jobs(ids=(some := ids[start : start + _MOST_IN_ONE_REQUEST]))
            for job_id in sorted(set(some).difference(done.ids), key=int) if done.left_alone else ():
                self._fail(rows[job_id].id, DENIED)
            for why in done.left_alone:
                tell(why)

    def _send(self, written: str, step: str | None, rows: list[JobRow]) -> None:
        if not (running := [row for row in rows if row.run]):
            self._fail(written, "Job is pending execution")
        for row in running:
            try:
                self._send_to(row, written, step)
            except RefusedError as refusal:
                is_denied = refusal.status == 403 or refusal.field == "force"
                self._fail(written, DENIED if is_denied else INVALID_ID, refusal)

    def _send_to(self, row: JobRow, written: str, step: str | None) -> None:
        client, job_id, number = self._client, str(row.job.id), self._signal or int(signal.SIGKILL)
        # Slurm calls a job running as soon as it has its nodes, which is before it has any process.
        while row.run and row.run.protected_until is None and client.job(job_id).state == "starting":
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if step is None:
            is_full = "full" in self._given or (row.request.is_native and "batch" not in self._given)
            client.signal(job_id, number, to="all" if is_full else "main" if "batch" in self._given else "steps")
        elif step not in (each.number for each in fetch_steps(client, [row], running=True)[0]):
            self._fail(written, INVALID_ID)
        elif step == BATCH:
            client.signal(job_id, number, to="main")
        elif row.request.is_mine and not self._signal:
            from allot.cli.slurm.steps.control import signal_step

            signal_step(client, job_id, int(step), None)
        else:
            client.signal(job_id, number, to="steps", step=int(step))
