"""A batch job runs until it finishes. It is requeued after an interruption, or after a failure if it has retries."""

from allot_core.controllers.base import Controller, back_off, has_lasted
from allot_core.model.endings import Cause, EndingKind, Outcome
from allot_core.model.jobs import BATCH, Attempt
from allot_core.state.site import Site


class BatchController(Controller):
    """Controls the ordinary jobs, which wait in the queue and end by themselves."""

    kind = BATCH

    def runs_again(self, site: Site, attempt: Attempt) -> bool:
        job, kinds = attempt.job, attempt.ending_kinds
        has_failed = attempt.outcome in (Outcome.FAILED, Outcome.TIMED_OUT)
        if has_failed and attempt.was_stopped_for(Cause.FILLED_DISK):
            return False  # It would fill the next node too.
        if attempt.outcome is Outcome.FINISHED or EndingKind.NOT_LAUNCHED in kinds:
            return False
        # False starts are counted, so that a job which takes down its node does not go on to take down them all.
        was_slow = has_failed and attempt.was_stopped_for(Cause.SLOW_LAUNCH)
        is_false_start = was_slow or attempt.outcome is Outcome.LOST
        job.launch_failures = 0 if has_lasted(site, attempt) else job.launch_failures + is_false_start
        if job.launch_failures >= site.policy.max_launch_failures:
            return False
        if not has_failed or was_slow:
            may_have_run = EndingKind.LOST in kinds or any(each.started_at is not None for each in attempt.replicas)
            return job.resumable or was_slow or not may_have_run
        if has_a_retry := job.retries_used < job.retries:
            back_off(site, attempt)
        return has_a_retry
