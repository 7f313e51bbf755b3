"""A user as the API shows them, and the work that they have on the site."""

from allot_core.api.units import count, listed
from allot_protocol.views.base import View


class User(View):
    """A person who may use the site, with their role and budgets."""

    name: str
    """The user's name."""
    role: str
    """One of admin, manager and member."""
    account: str | None
    """The Unix account that their jobs run as."""
    disabled: bool
    """Whether they are disabled."""
    member_of: list[str]
    """The paths of the budgets that they are a member of."""
    manages: list[str]
    """The paths of the budgets that they manage."""


class RunningJob(View):
    """A running job or session of one user."""

    id: str
    """The job's id."""
    name: str | None
    """The job's name."""
    is_session: bool
    """Whether it is a session."""


class RunningService(View):
    """A running service of one user."""

    id: str
    """The service's id."""
    name: str | None
    """The service's name."""
    gpus: int
    """The GPUs that it has booked."""


class Work(View):
    """What one person has on the site."""

    held: int
    """How many jobs are held because they were disabled. That keeps a running one from starting again."""
    jobs: list[RunningJob]
    """Their running jobs and sessions."""
    services: list[RunningService]
    """Their running services."""

    @property
    def summary(self) -> str:
        """What runs, as in `2 jobs, 1 service`."""
        sessions = sum(job.is_session for job in self.jobs)
        counts = {"job": len(self.jobs) - sessions, "session": sessions, "service": len(self.services)}
        return listed([count(number, kind) for kind, number in counts.items() if number] or ["nothing"])


class ChangedUser(User):
    """A user after a change, with what the change did to their tokens and jobs."""

    revoked_tokens: int
    """How many of their tokens the change revoked."""
    released_jobs: int
    """How many of their held jobs the change released."""
    work: Work
    """Their work. With `stop`, its jobs and services are being stopped, and otherwise they run on."""


class Me(User):
    """The user whom the request's token belongs to."""

    why_clean_env: str | None = None
    """Why their jobs inherit no environment, if they do not."""
