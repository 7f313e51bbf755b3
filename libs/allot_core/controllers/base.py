"""The interface that a kind of job implements, and the restart rules that several kinds share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from allot_core.model.booked_slots import Booking
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Attempt, Job
from allot_core.state.site import Site


class Controller(ABC):
    """Decides when the jobs of one kind may queue, and whether they run again after an attempt.

    A controller keeps no state of its own, so that a site which is rebuilt from the database decides the same. Each
    default is what a batch job does.
    """

    kind: ClassVar[str]
    """The `Job.kind` of its jobs."""
    extension_refusal: ClassVar[tuple[str, str] | None] = None
    """The cause and the remedy that an owner is told, if the protection of such a job cannot be extended."""

    @abstractmethod
    def runs_again(self, site: Site, attempt: Attempt) -> bool:
        """Says whether the job is requeued after this attempt, and counts the retry if there is one.

        It is not asked about an attempt that was cancelled, was requeued on request, or used up its job's timeout.
        """

    def gate(self, job: Job, usual: Gate | None) -> Gate | None:
        """Returns what keeps a queued job from being scheduled, given what would keep a batch job."""
        return usual

    def why_gated(self, job: Job) -> str | None:
        """Explains the job's gate to its owner, or returns None to leave that to the usual sentences."""
        return None

    def on_idle(self, site: Site, attempt: Attempt, idle_for: int, now: int) -> None:
        """Acts on a node's report that the attempt has left its GPUs idle for this long."""
        return

    def adopt(self, site: Site, booking: Booking, now: int) -> None:
        """Lets a booking that is dedicated to jobs of this kind take the GPUs on which they already run."""
        return

    def reconcile(self, site: Site, booking: Booking, now: int) -> None:
        """Starts and stops the jobs to which a booking is dedicated. It is called before each pass over the queue."""
        return

    def wake_times(self, site: Site, booking: Booking) -> Iterable[int]:
        """Returns the times at which `reconcile` has work to do, even if nothing else happens."""
        return ()


def dedicated_jobs(site: Site, booking: Booking) -> list[Job]:
    """Returns the jobs for which alone a booking holds its GPUs, oldest first. An ordinary booking has none."""
    group = site.groups.get(booking.group)
    return sorted(group.controlled_jobs, key=lambda job: job.serial) if group else []


def has_lasted(site: Site, attempt: Attempt) -> bool:
    """Says whether an attempt ran for long enough not to count as a false start."""
    return attempt.running_at is not None and (attempt.ended_at or 0) - attempt.running_at >= site.policy.lost_after


def back_off(site: Site, attempt: Attempt) -> None:
    """Counts a retry, and delays it by a pause that doubles with each one."""
    job, policy = attempt.job, site.policy
    pause = min(policy.retry_pause << min(job.retries_used, 64), policy.max_retry_pause)
    job.retries_used, job.retry_at = job.retries_used + 1, (attempt.ended_at or 0) + pause
