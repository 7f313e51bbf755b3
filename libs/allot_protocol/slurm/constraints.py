"""Works out which clusters meet a `--constraint`, such as `a100|h100` or `(a100|h100)&nvlink`."""

import re
from collections.abc import Callable

from allot_protocol.slurm import refusals
from allot_protocol.slurm.refusals import SlurmRefusalError

_TOKEN = re.compile(r"[][()&|,!]|\*[0-9]+|[^][()&|,!*\s]+|\*")
_CLOSING = {"(": ")", "[": "]"}
_DEEPEST = 10


def clusters_meeting(constraint: str, clusters: set[str], having: Callable[[str], set[str]]) -> set[str]:
    """Returns those of the `clusters` that meet a constraint. `having` gives the clusters that have one feature.

    As in Slurm, `&` and `|` are taken from left to right. All nodes of a job are of one cluster, so brackets only
    group, and a count such as `a100*2` is met by giving all nodes that feature.
    """
    tokens = _TOKEN.findall(constraint)[::-1]
    remedy = "Write it like a100, a100|h100 or a100&nvlink."
    malformed = SlurmRefusalError(refusals.FEATURE, "constraint", f"{constraint[:80]!r} cannot be read.", remedy)

    def term(depth: int) -> set[str]:
        if not tokens or depth > _DEEPEST or (token := tokens.pop())[0] in "])&|,*":
            raise malformed
        if token == "!":
            return clusters - term(depth + 1)
        found = expression(depth + 1) if token in _CLOSING else having(token)
        if token in _CLOSING and not (tokens and tokens.pop() == _CLOSING[token]):
            raise malformed
        if tokens and re.fullmatch(r"\*[0-9]+", tokens[-1]):
            tokens.pop()
        return found

    def expression(depth: int) -> set[str]:
        found = term(depth)
        while tokens and tokens[-1] in ("&", ",", "|"):
            found = found | term(depth) if tokens.pop() == "|" else found & term(depth)
        return found

    met = expression(0)
    if tokens:
        raise malformed
    return met & clusters
