"""Decides which runs of which jobs sacct shows, from its period, its states and its other filters."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.queries.sacct_fields import state_of
from allot.cli.slurm.reports.cells import unix_user
from allot.cli.slurm.reports.job_rows import JobRow
from allot.cli.slurm.reports.selection import state_named, words
from allot.cli.slurm.values.numbers import whole
from allot.cli.slurm.values.times import parse_time


def past_time(text: str) -> int:
    return max(0, int(parse_time(text, past=True).timestamp()))


def number_range(text: str) -> range:
    """Parse `4` or `2-8`."""
    least, dash, most = text.partition("-")
    return range(whole(least), whole(most if dash else least) + 1)


class Window(NamedTuple):
    """The period that sacct reports on. An `until` of None is now, and with no `since` either it is only now."""

    since: int | None
    until: int | None

    @classmethod
    def asked_by(cls, given: Given) -> "Window":
        since, until = given["starttime"], given["endtime"]
        if "state" in given and since is not None and until is None:
            until = since
        if since is None and ("jobs" in given or "state" not in given):
            since = 0 if "jobs" in given else past_time("today")
        if since is not None and until is not None and since > until:
            raise SlurmError("The start time lies after the end time. Give an earlier -S, or a later -E.")
        return cls(since, until)

    def meets(self, first: int | None, last: int | None, now: int) -> bool:
        """Say whether the period overlaps one that has begun at `first`, and has ended at `last` if at all."""
        since = now if self.since is None else self.since
        return first is not None and first <= (self.until or now) and (last is None or last >= since)


def conditions(given: Given, window: Window) -> Iterator[Callable[[JobRow], bool]]:
    """Yield a test for each filter that the site has not applied in full."""
    if "state" in given:
        states = {_state(each) for each in words(given, "state", add_up=True)}
        yield lambda row: _was_in(row, states, window)
    elif "jobs" in given:
        yield lambda row: window.meets(min(row.submitted_at, row.now), row.ended_at, row.now)
    else:
        yield lambda row: window.meets(row.eligible_at, row.ended_at, row.now)
    if partitions := set(words(given, "partition", add_up=True)):
        yield lambda row: not partitions.isdisjoint(row.partition.split(","))
    if nodes := set(given["nodelist"] or ()):
        yield lambda row: not nodes.isdisjoint(row.nodes)
    if "nnodes" in given:
        yield lambda row: row.node_count in given["nnodes"]
    if "ncpus" in given:
        yield lambda row: row.cpus in given["ncpus"]
    if features := set(words(given, "constraints", add_up=True)):
        yield lambda row: features <= set(re.split(r"[][&|,()]", row.slurm.constraint or ""))
    if groups := set(words(given, "gid", add_up=True)):
        yield lambda row: not groups.isdisjoint(map(str, unix_user(row.request.user)[1:]))
    if reasons := {each.lower() for each in words(given, "reason", add_up=True)}:
        yield lambda row: ("none" if row.run else row.job.reason.lower()) in reasons
    if keys := set(words(given, "wckeys", add_up=True)):
        yield lambda row: row.slurm.options.get("wckey") in keys
    if "timelimit-min" in given:
        least, most = (given[name] or math.inf for name in ("timelimit-min", "timelimit-max"))
        most = most if "timelimit-max" in given else least
        yield lambda row: least <= (row.request.time_limit or math.inf) <= most


def _state(written: str) -> str:
    if not (state := state_named(written)):
        raise SlurmError(f"sacct: fatal: unrecognized job state value '{printable(written)}'", bare=True)
    return state


def _was_in(row: JobRow, states: set[str], window: Window) -> bool:
    """Say whether a job waited, ran, or came to an end in one of these states, at any time in the window."""
    return (
        ("PENDING" in states and window.meets(row.eligible_at, row.started_at or row.ended_at, row.now + 1))
        or ("RUNNING" in states and window.meets(row.started_at, row.ended_at, row.now + 1))
        or (state_of(row) in states and window.meets(row.ended_at, row.ended_at, row.now))
    )
