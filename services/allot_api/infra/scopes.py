"""Decides which requests a token with a scope may make."""

import re

from sqlmodel import Session, select

from allot_protocol.base.problems import ProblemError
from allot_protocol.models.people import Scope
from allot_store.repositories import group_number, job_named
from allot_store.tables import JobRow

PROGRESS = "progress"
"""The scope of the key of an ensemble or of a Slurm job's steps, which nobody can ask for."""

_READING = r"GET /(v1/.*|metrics)"
_ALLOWED: dict[str, str] = {
    Scope.READ: _READING,
    Scope.JOBS: rf"{_READING}|(POST|PUT|PATCH) /v1/(jobs|slurm/jobs|groups|snapshots)(/.*)?",
    Scope.NODES: rf"{_READING}|POST /v1/nodes/[^/]+/(drain|resume|repair)|(POST|DELETE) /v1/maintenance(/.*)?",
    Scope.JOIN: r"POST /v1/nodes/join",
    Scope.METRICS: r"GET /metrics",
    PROGRESS: r"PUT /v1/jobs/[^/]+/(progress|steps)",
}
_A_CHANGE = re.compile(r"(?:POST|PUT|PATCH) /v1/(?:jobs|slurm/jobs|groups)/(?P<id>[^/]+)/?(?P<action>.*)")
_STOPPING = ("cancel", "hold", "park")


def check_scope(scope: str | None, request: str) -> None:
    """Refuses a request, given as a method and a path, that the scope does not allow."""
    if scope is not None and not re.fullmatch(_ALLOWED[scope], request):
        raise ProblemError(403, f"This token has the scope `{scope}`, which does not allow that.", "Use another.")


def check_reach(session: Session, scope: str | None, request: str) -> None:
    """Lets the scope `jobs` only stop a job that it could not have submitted, and keeps it away from services."""
    if scope != Scope.JOBS or not (change := _A_CHANGE.fullmatch(request)):
        return
    if (group := group_number(change["id"])) is None:
        job = job_named(session, change["id"])
    else:
        # The members of a group are alike in both respects.
        job = session.exec(select(JobRow).where(JobRow.group_id == group).limit(1)).first()
    spec = job.spec if job else {}
    if spec.get("service"):
        cause = f"{change['id']} is part of a service, which the scope `jobs` does not cover."
        raise ProblemError(403, cause, "Use a token without a scope.")
    if spec.get("signed_in") and change["action"] not in _STOPPING:
        cause = f"{change['id']} is `signed_in`: its token has no scope, so one with a scope can only stop it."
        raise ProblemError(403, cause, "Use a token without a scope.")


def check_may_sign_a_job_in(scope: str | None) -> None:
    if scope is not None:
        cause = "A token with a scope cannot sign a job in, since that job's token would have none."
        raise ProblemError(403, cause, "Leave `signed_in` out.", "signed_in")
