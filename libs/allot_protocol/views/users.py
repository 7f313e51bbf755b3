"""A user as the API shows them, and the work that they have on the site."""

from allot_core.base.formatting import count, listed
from allot_protocol.views.base import View


class User(View):
    """A person who may use the site, with their role and budgets."""

    name: str
    role: str
    """admin, manager or member."""
    account: str | None
    disabled: bool
    member_of: list[str]
    manages: list[str]


class RunningJob(View):
    """A running job or session of one user."""

    id: str
    name: str | None
    is_session: bool


class RunningService(View):
    """A running service of one user."""

    id: str
    name: str | None
    gpus: int


class Work(View):
    """What one person has on the site."""

    held: int
    """How many jobs are held because they were disabled. That keeps a running one from starting again."""
    jobs: list[RunningJob]
    services: list[RunningService]

    @property
    def summary(self) -> str:
        """What runs, as in `2 jobs, 1 service`."""
        sessions = sum(job.is_session for job in self.jobs)
        counts = {"job": len(self.jobs) - sessions, "session": sessions, "service": len(self.services)}
        return listed([count(number, kind) for kind, number in counts.items() if number] or ["nothing"])


class ChangedUser(User):
    """A user after a change, with what the change did to their tokens and jobs."""

    revoked_tokens: int
    released_jobs: int
    work: Work
    """With `stop`, its jobs and services are being stopped. Else they run on."""


class Me(User):
    """The user whom the request's token belongs to."""

    why_clean_env: str | None = None
    """Why their jobs inherit no environment, if they do not."""
