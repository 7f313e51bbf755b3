"""Parses the list of jobs that a job waits for."""

import re
from typing import NamedTuple

from allot_protocol.job_fields import conditions as native

KINDS = ("after", "afterany", "afterburstbuffer", "aftercorr", "afternotok", "afterok")
_NATIVE_KINDS = {
    "after": "started",
    "afterany": "ended",
    "afterburstbuffer": "ended",
    "aftercorr": "corresponding",
    "afternotok": "unsuccessful",
    "afterok": "succeeded",
    "singleton": "singleton",
}
_JOB = re.compile(r"([0-9]{1,18}(?:_[0-9]{1,9})?)(?:_\*)?(?:\+([0-9]{1,6}))?")


class Condition(NamedTuple):
    """One thing to wait for."""

    kind: str
    """One of `KINDS`, or `singleton`, which names no job."""
    job: str = ""
    """An id such as `123`, or `123_4` for a member of an array."""
    minutes: int = 0
    """For `after`, the delay from that job's start."""


class Dependency(NamedTuple):
    """Conditions that must all hold, or with `any_will_do` one of which must."""

    conditions: list[Condition]
    any_will_do: bool


def parse_dependency(text: str) -> Dependency:
    """Parse a list such as `afterok:20:21,singleton`. A bare id stands for `afterany`, and nothing or 0 for none."""
    if "," in text and "?" in text:
        raise ValueError("join all the conditions by a comma, or all by a question mark")
    conditions, kind = [], "afterany"
    for part in [] if text.strip() in ("", "0") else re.split("[,?]", text.strip().lower()):
        if part == "singleton":
            conditions.append(Condition(part))
            continue
        jobs = part.split(":")
        if jobs[0] in KINDS:
            kind = jobs.pop(0)
        for found in [_JOB.fullmatch(job) for job in jobs] or [None]:
            if not found or (found[2] and kind != "after"):
                raise ValueError(f"write singleton, or one of {', '.join(KINDS)} with ids, as in afterok:20:21")
            conditions.append(Condition(kind, found[1], int(found[2] or 0)))
    return Dependency(conditions, "?" in text)


def native_entries(dependency: Dependency) -> list[str]:
    """Write a dependency as the entries of a job's `depends_on`, still with Slurm's ids."""
    every = [native.Condition(_NATIVE_KINDS[kind], job, 60 * minutes) for kind, job, minutes in dependency.conditions]
    return [native.write_entry(every)] if dependency.any_will_do else [str(each) for each in every]
