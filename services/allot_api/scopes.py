"""What a token with a scope may ask for."""

import re

from allot_protocol.people import Scope
from allot_protocol.problems import ProblemError

PROGRESS = "progress"
"""The scope of an ensemble's key, which nobody can ask for."""

_READING = r"GET /(v1/.*|metrics)"
_ALLOWED: dict[str, str] = {
    Scope.READ: _READING,
    Scope.JOBS: rf"{_READING}|(POST|PUT|PATCH) /v1/(jobs|groups|snapshots)(/.*)?",
    Scope.NODES: rf"{_READING}|POST /v1/nodes/[^/]+/(drain|resume|repair)|(POST|DELETE) /v1/maintenance(/.*)?",
    Scope.JOIN: r"POST /v1/nodes/join",
    Scope.METRICS: r"GET /metrics",
    PROGRESS: r"PUT /v1/jobs/[^/]+/progress",
}


def check_scope(scope: str | None, request: str) -> None:
    """`request` is a method and a path."""
    if scope is not None and not re.fullmatch(_ALLOWED[scope], request):
        raise ProblemError(403, f"This token has the scope `{scope}`, which does not allow that.", "Use another.")


def check_may_sign_a_job_in(scope: str | None) -> None:
    if scope is not None:
        cause = "A token with a scope cannot sign a job in, since that job's token would have none."
        raise ProblemError(403, cause, "Leave `signed_in` out.", "signed_in")
