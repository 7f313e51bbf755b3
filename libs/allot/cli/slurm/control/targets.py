"""Finds the jobs that one of scontrol's commands names, acts on each, and reports failures in Slurm's words."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from allot.cli.common.tables import printable
from allot.cli.slurm.common.session import tell
from allot.cli.slurm.reports.job_rows import JobRow
from allot.cli.slurm.reports.selection import MIN_JOB_AGE, Chosen, JobId, fetch, parse_ids
from allot.errors import RefusedError

if TYPE_CHECKING:
    from allot.client import Client

INVALID_ID = "Invalid job id specified"
FINISHED = "Job has already finished"
DENIED = "Access/permission denied"


class Target(NamedTuple):
    """One id as it was written, with the jobs that it names and that have not ended."""

    id: JobId
    rows: list[JobRow]

    @property
    def group(self) -> str | None:
        """The group of the array, if the id names a whole one."""
        first = self.rows[0]
        return first.request.group if self.id.indices is None and self.id.job == first.array_id else None

    def narrowed_inside_a_job(self) -> "Target":
        """Leave only the caller, if it is an array's first member and wrote the id that it shares with the array.

        `$SLURM_JOB_ID` and `$SLURM_ARRAY_JOB_ID` are the same text there. To take it for the first loses no work.
        """
        job = self.id.written.partition(".")[0]
        own = [row for row in self.rows if job == str(row.job.id) == os.environ.get("ALLOT_JOB_ID")]
        if not own or (index := own[0].job.array_index) is None:
            return self
        if any(row is not own[0] and row.job.ended_at is None for row in self.rows):
            tell(f"Inside job {job}, that id means only {own[0].id}. For the whole array write '{job}_*'.")
        return Target(self.id._replace(indices=frozenset([index])), own)


class NotDoneError(Exception):
    """An action on a job has failed. `words` are Slurm's, and `detail` says more where Allot can."""

    def __init__(self, words: str, detail: str = "") -> None:
        self.words, self.detail = words, detail


def act_on(client: "Client", lists: list[str], act: Callable[[Target], None], *, summary: str | None = None) -> int:
    """Act on each id, and return the exit code. With `summary`, a last line repeats the last failure after it."""
    refusal = f"{INVALID_ID} for job {{}}" + f"\n{summary}: {INVALID_ID}" * bool(summary)
    ids = parse_ids(lists or [""], refusal, bare=True, strict=True)
    named, last = Chosen(ids).rows_by_id(fetch(client, ids, ended_within=MIN_JOB_AGE).rows), None
    for each in ids:
        try:
            if not (live := [row for row in named[each] if row.job.ended_at is None]) or each.step:
                raise NotDoneError(FINISHED if named[each] and not each.step else INVALID_ID)
            act(Target(each, live))
        except (NotDoneError, RefusedError) as error:
            last = error if isinstance(error, NotDoneError) else in_slurms_words(error)
            print(f"{last.words} for job {each.written}", file=sys.stderr)
            if last.detail:
                print(f"scontrol: {printable(last.detail)}", file=sys.stderr)
    if last and summary:
        print(f"{summary}: {last.words}", file=sys.stderr)
    return int(bool(last))


def in_slurms_words(refusal: RefusedError) -> NotDoneError:
    if refusal.status == 403 or refusal.field == "force":
        return NotDoneError(DENIED, str(refusal))
    if refusal.status == 404:
        return NotDoneError(INVALID_ID, str(refusal))
    if (refusal.field or "").startswith("slurm"):  # Those begin with Slurm's words.
        words, _, detail = str(refusal).partition(". ")
        return NotDoneError(words, detail)
    return NotDoneError("Requested operation is presently disabled", str(refusal))
