"""A session is an interactive job. Between its attempts it is parked: it keeps its workspace, and holds no GPU."""

from allot_core.base.formatting import duration
from allot_core.base.policy import SECOND
from allot_core.controllers.base import Controller
from allot_core.model.endings import Cause, EndingKind, Stop
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Attempt, Job
from allot_core.state.site import Site


class SessionController(Controller):
    """Parks a session when it idles or its attempt ends, until its owner wants another attempt."""

    kind = "session"

    def runs_again(self, site: Site, attempt: Attempt) -> bool:
        # Its workspace is worth keeping however it ended, and only its owner starts it again.
        return EndingKind.NOT_LAUNCHED not in attempt.ending_kinds or attempt.job.attempts > 1

    def gate(self, job: Job, usual: Gate | None) -> Gate | None:
        return Gate.PARKED if job.attempts >= (job.wanted_attempts or 0) else usual

    def why_gated(self, job: Job) -> str | None:
        if job.gate is Gate.PARKED:
            return f"It is parked: it holds no GPU, and is not charged. `allot attach {job.id}` brings it back."
        return None

    def on_idle(self, site: Site, attempt: Attempt, idle_for: int, now: int) -> None:
        """Parks a session that is no longer protected. Its node has already warned the owner, after `idle_after`."""
        if not attempt.is_protected(now) and idle_for >= site.policy.park_after:
            reason = f"Its GPUs were idle for {duration(idle_for // SECOND * SECOND)}."
            site.stop(attempt, Stop(Cause.PARKED, now, reason))
