"""Quotas on submission: how many jobs and GPUs a class or a budget may have queued, and how fast it may submit."""

from collections.abc import Sequence
from typing import NamedTuple

from allot_core.admission.feasibility import InadmissibleError
from allot_core.base.formatting import count, duration, moment
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.base.resources import MILLI

_LOOK_AGAIN = MINUTE
"""The wait that is advised when other jobs must end first, since nobody can tell when they will."""


class Limit(NamedTuple):
    """A quota on all jobs of a class, on all jobs of a budget and those below it, or on those that are both."""

    job_class: str | None = None
    budget: str | None = None
    """The budget's path."""
    jobs: int | None = None
    gpus: int | None = None
    per_hour: int | None = None

    def covers(self, job_class: str | None, budget: str | None) -> bool:
        """Says whether a job of this class and budget path counts against the quota."""
        is_below = self.budget is None or f"{budget or ''}/".startswith(f"{self.budget}/")
        return is_below and self.job_class in (None, job_class)

    @property
    def subject(self) -> str:
        if self.job_class is None:
            return f"Budget {self.budget}"
        return f"Class {self.job_class}{f' in {self.budget}' if self.budget else ''}"


class Load(NamedTuple):
    """What counts against a quota: either the jobs that exist, or those of a new submission."""

    jobs: int = 0
    """The number of jobs that are queued or running."""
    milligpus: int = 0
    submitted: Sequence[int] = ()
    """The times at which jobs were submitted in the last hour, the earliest first."""

    def plus(self, other: "Load") -> "Load":
        return Load(self.jobs + other.jobs, self.milligpus + other.milligpus, [*self.submitted, *other.submitted])


class Refusal(NamedTuple):
    """Why a submission is over a quota for now, and when to try again."""

    cause: str
    remedy: str
    retry_after: int
    """The advised wait, in seconds."""


def refusal(limits: Sequence[tuple[Limit, Load, Load]], now: int) -> Refusal | None:
    """Returns the refusal with the longest wait, or None if every quota has room.

    Each limit comes with its present load and the load that is added. A submission that could never pass raises
    `InadmissibleError`.
    """
    for limit, _, added in limits:
        _check_could_ever_pass(limit, added)
    found = [each for limit, load, added in limits for each in _refusals(limit, load, added, now)]
    return max(found, key=lambda each: each.retry_after, default=None)


def _check_could_ever_pass(limit: Limit, added: Load) -> None:
    for most, wanted, noun, when in (
        (limit.jobs, added.jobs, "job", "queued or running"),
        (limit.gpus, added.milligpus / MILLI, "GPU", "asked for at once"),
        (limit.per_hour, len(added.submitted), "job", "submitted in an hour"),
    ):
        if most is not None and wanted > most:
            cause = f"{limit.subject} may have {count(most, noun)} {when}, and this alone makes {count(wanted, noun)}."
            field = "gpus" if noun == "GPU" else "class" if limit.job_class else "budget"
            raise InadmissibleError(field, cause, "Submit less at once, or ask an admin to raise the limit.")


def _refusals(limit: Limit, load: Load, added: Load, now: int) -> list[Refusal]:
    def refuse(has: str, more: float, most: int, wait: int, or_else: str = "") -> Refusal:
        seconds = -(-wait // SECOND)
        cause = f"{limit.subject} has {has}, and {round(more, 2):,.10g} more would pass its limit of {most:,}."
        return Refusal(cause, f"Try again in {duration(seconds * SECOND)}, at {moment(now + wait)}{or_else}.", seconds)

    found, if_some_end = [], ", if some have ended or been cancelled by then"
    if limit.jobs is not None and load.jobs + added.jobs > limit.jobs:
        has = f"{count(load.jobs, 'job')} queued or running"
        found.append(refuse(has, added.jobs, limit.jobs, _LOOK_AGAIN, if_some_end))
    if limit.gpus is not None and added.milligpus and load.milligpus + added.milligpus > limit.gpus * MILLI:
        has = f"jobs queued or running that ask for {count(load.milligpus / MILLI, 'GPU')}"
        found.append(refuse(has, added.milligpus / MILLI, limit.gpus, _LOOK_AGAIN, if_some_end))
    recent = [time for time in load.submitted if time > now - HOUR]
    if (
        limit.per_hour is not None
        and added.submitted
        and (excess := len(recent) + len(added.submitted) - limit.per_hour) > 0
    ):
        has = f"had {count(len(recent), 'job')} submitted in the last hour"
        found.append(refuse(has, len(added.submitted), limit.per_hour, recent[excess - 1] + HOUR - now))
    return found
