"""Finds the records that a step fails on, by bisection."""

import time
from collections import deque
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from allot_store.snapshot import RecordKey

_SURE_TRIALS, _MORE_FOR_SECONDS = 60, 20
"""The limits on the search in one tier. A part that still fails when both are used up is set aside whole."""
_SECOND_LOOKS = 8

Trial = Callable[[Set[RecordKey]], Exception | None]
"""Tries the step without the given records, and returns the exception if it fails."""
Culprits = dict[RecordKey, Exception]


class Suspect(NamedTuple):
    """A record that may be what makes the step fail."""

    subject: RecordKey
    group: int | None = None
    """The group of a job. The members of a sweep tend to fail alike, so they are first told apart from other jobs."""


Tiers = Sequence[Sequence[Suspect]]


def find_culprits(tiers: Tiers, trial: Trial, already: Set[RecordKey] = frozenset()) -> Culprits | None:
    """Leaves out all suspects, and takes back as many as pass. None if the step fails even without all of them.

    Where two records fail only together, the one in the later tier is blamed.
    """
    aside = {*already, *(each.subject for tier in tiers for each in tier)}
    if trial(aside):
        return None
    culprits: Culprits = {}
    for tier in filter(None, tiers):
        parts, trials, deadline = deque([tier]), 0, time.monotonic() + _MORE_FOR_SECONDS
        while parts:
            part, trials = parts.popleft(), trials + 1
            subjects = {each.subject for each in part}
            if (error := trial(aside - subjects)) is None:
                aside -= subjects
            elif len(part) > 1 and (trials < _SURE_TRIALS or time.monotonic() < deadline):
                _split(part, parts)
            else:
                culprits |= dict.fromkeys(subjects, error)
    # One may have failed only while another, which mends it, was still left out.
    for subject in list(culprits) if len(culprits) <= _SECOND_LOOKS else ():
        if trial(aside - {subject}) is None:
            aside.remove(subject)
            del culprits[subject]
    return culprits


def _split(part: Sequence[Suspect], parts: deque[Sequence[Suspect]]) -> None:
    """Halves a part. If it spans several groups it is cut between two of them, and those halves are tried first."""
    borders = [at for at in range(1, len(part)) if part[at].group is None or part[at].group != part[at - 1].group]
    if borders:
        middle = borders[len(borders) // 2]
        parts.extendleft([part[middle:], part[:middle]])
    else:
        parts.extend([part[: len(part) // 2], part[len(part) // 2 :]])
