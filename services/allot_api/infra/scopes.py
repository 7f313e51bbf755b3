"""Decides which requests a token with a scope may make."""

import re

from sqlmodel import Session, select

from allot_protocol.base.problems import ProblemError
from allot_protocol.models.people import Scope
from allot_store.repositories import SignedIn, group_number, job_named
from allot_store.tables import JobRow, UserRow

PROGRESS = "progress"
"""The scope of an ensemble's key, and of the token that reports a Slurm job's steps. Nobody can ask for it."""
SLURM = "slurm"
"""The scope with which Slurm's commands are signed in inside a job. Nobody can ask for it."""
TUNNEL = "WEBSOCKET"
"""Stands for the request that opens a tunnel into a job."""

_READING = r"GET /(v1/.*|metrics)"
_ALLOWED: dict[str, str] = {
    Scope.READ: _READING,
    Scope.JOBS: rf"{_READING}|(POST|PUT|PATCH) /v1/(jobs|slurm/jobs|groups|snapshots)(/.*)?",
    Scope.NODES: rf"{_READING}|POST /v1/nodes/[^/]+/(drain|resume|repair)|(POST|DELETE) /v1/maintenance(/.*)?",
    Scope.JOIN: r"POST /v1/nodes/join",
    Scope.METRICS: r"GET /metrics",
    PROGRESS: r"PUT /v1/jobs/[^/]+/(progress|steps)",
    SLURM: (
        rf"GET /v1/.*|{TUNNEL}|POST /v1/(slurm/jobs|jobs/cancel)|PATCH /v1/(jobs|slurm/jobs|groups)/[^/]+"
        r"|POST /v1/(jobs|groups)/[^/]+/(cancel|hold|release|requeue|signal)"
    ),
}
_CHOOSING_A_BUDGET = ("POST /v1/slurm/jobs", "GET /v1/slurm/names")
_INSIDE_A_JOB = "Do this outside the job, or unset ALLOT_CREDENTIALS to use your own sign-in."
_A_CHANGE = re.compile(r"(?:POST|PUT|PATCH) /v1/(?:jobs|slurm/jobs|groups)/(?P<id>[^/]+)/?(?P<action>.*)")
_STOPPING = ("cancel", "hold", "park")


def check_scope(scope: str | None, request: str) -> None:
    """Refuses a request, given as a method and a path, that the scope does not allow."""
    if scope is not None and not re.fullmatch(_ALLOWED[scope], request):
        remedy = _INSIDE_A_JOB if scope == SLURM else "Use another."
        raise ProblemError(403, f"This token has the scope `{scope}`, which does not allow that.", remedy)


def within_scope(caller: SignedIn, request: str) -> SignedIn:
    """Returns the caller as the request must see them. Inside a Slurm job, an admin is one only to charge a budget."""
    if caller.token.scope != SLURM or not caller.user.admin or request in _CHOOSING_A_BUDGET:
        return caller
    return SignedIn(UserRow(**caller.user.model_dump(exclude={"admin"}), admin=False), caller.token)


def check_reach(session: Session, caller: SignedIn, request: str) -> None:
    """Lets a scope only stop a job that it could not have submitted, and keeps it away from services.

    The scope `slurm` is also kept away from other people's jobs.
    """
    if (scope := caller.token.scope) not in (Scope.JOBS, SLURM) or not (change := _A_CHANGE.fullmatch(request)):
        return
    if (group := group_number(change["id"])) is None:
        job = job_named(session, change["id"])
    else:
        # The members of a group are alike in both respects.
        job = session.exec(select(JobRow).where(JobRow.group_id == group).limit(1)).first()
    if job and scope == SLURM and job.owner != caller.user.name:
        raise ProblemError(403, f"{change['id']} belongs to {job.owner}.", _INSIDE_A_JOB)
    spec = job.spec if job else {}
    if spec.get("service"):
        cause = f"{change['id']} is part of a service, which the scope `{scope}` does not cover."
        raise ProblemError(403, cause, "Use a token without a scope.")
    if spec.get("signed_in") and change["action"] not in _STOPPING and scope != scope_of_job(spec.get("slurm")):
        cause = f"{change['id']} is `signed_in`: its token may do more than this one, which can only stop it."
        raise ProblemError(403, cause, "Use a token without a scope.")


def check_may_enter(scope: str | None, job: JobRow) -> None:
    """Keeps the scope `slurm` out of other kinds of job, whose tokens may have no scope."""
    if scope == SLURM and not job.spec.get("slurm"):
        raise ProblemError(403, f"Job {job.id} is no Slurm job, so the scope `slurm` cannot enter it.", _INSIDE_A_JOB)


def scope_of_job(slurm: object) -> str | None:
    """Returns the scope of the token of a `signed_in` job, given its `slurm` field."""
    return SLURM if slurm else None


def may_sign_a_job_in(scope: str | None, slurm: object = None) -> bool:
    return scope in (None, scope_of_job(slurm))


def check_may_sign_a_job_in(scope: str | None, slurm: object = None) -> None:
    if not may_sign_a_job_in(scope, slurm):
        cause = "A token with a scope cannot sign a job in, since that job's token could do more."
        raise ProblemError(403, cause, "Leave `signed_in` out.", "signed_in")
