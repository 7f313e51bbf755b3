"""The answers to cancelling many jobs, to extending a protection, and to asking where else a job would start."""

from datetime import datetime

from allot_core.api.units import count, listed
from allot_protocol.views.base import View


class Cancellation(View):
    """The jobs that are being cancelled or, in a dry run, would be."""

    ids: list[str]
    """The jobs' ids, the newest first."""
    states: dict[str, int]
    """How many of the jobs are in each state."""
    owners: dict[str, int]
    """How many of the jobs each user owns."""
    protected: int
    """How many are left alone because they are someone else's, and protected."""
    not_permitted: int
    """How many are left alone because they are someone else's, in a budget that the caller does not manage."""
    in_services: int
    """How many are left alone because they belong to a service."""

    @property
    def summary(self) -> str:
        """As in `12 jobs of ada: 10 queued, 2 running`."""
        owners = [name if len(self.owners) == 1 else f"{name} ({jobs:,})" for name, jobs in self.owners.items()]
        states = ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())
        return f"{count(len(self.ids), 'job')} of {listed(owners)}: {states}" if self.ids else "no job"

    @property
    def left_alone(self) -> list[str]:
        """A sentence for each reason."""
        reasons = {
            "protected, and someone else's": self.protected,
            "someone else's, in a budget that you do not manage": self.not_permitted,
            "part of a service, which `allot service stop` ends": self.in_services,
        }
        return [
            f"{count(jobs, 'job')} {'is' if jobs == 1 else 'are'} left alone: {why}."
            for why, jobs in reasons.items()
            if jobs
        ]


class Protection(View):
    """The time until which a running attempt cannot be preempted."""

    job: str
    """The job's id."""
    attempt: int
    """The attempt's number."""
    protected_until: datetime
    """When its protection ends."""


class IdleCluster(View):
    """A cluster in which a waiting job would start now."""

    name: str
    """The cluster's name."""
    idle_gpus: int
    """The GPUs that a job could have there now."""
