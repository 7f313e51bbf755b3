"""The tables that the API writes: people, settings, nodes, jobs as they were submitted, and other requests."""

from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial

_IN_A_GROUP, _IN_A_CLASS = text("group_id IS NOT NULL"), text("job_class IS NOT NULL")


class SiteRow(SQLModel, table=True):
    """The one row that holds the site's settings."""

    __tablename__ = "site"

    id: str = Field(primary_key=True)
    settings: dict[str, Any] = json()
    revision: int = big(default=0)
    """Rises whenever the settings or any node changes, so that caches can be checked."""
    simulated_until: int | None = big(default=None)
    """In a demo, the time before which all history was made up."""
    attempt_floor: int = big(default=0)
    last_restored_job: int = big(default=0)
    """Jobs up to this one were restored from a backup. Their new attempts have numbers above `attempt_floor`."""


class UserRow(SQLModel, table=True):
    """A person who may use the site."""

    __tablename__ = "users"

    name: str = Field(primary_key=True)
    admin: bool = False
    account: str | None = None
    disabled: bool = False
    subject: str | None = Field(default=None, index=True, unique=True)
    """Their OpenID Connect issuer and their `sub` claim there, with a space between."""


class TokenRow(SQLModel, table=True):
    """A person's API token, of which only the digest is stored."""

    __tablename__ = "tokens"

    id: str = Field(primary_key=True)
    owner: str = Field(foreign_key="users.name", index=True)
    digest: str = Field(unique=True)
    label: str
    created_at: int = big()
    revoked_at: int | None = big(default=None)
    job_id: int | None = big(default=None)
    """The job that the token was issued to, if any. The token ends with that job."""
    scope: str | None = None
    expires_at: int | None = big(default=None)


class SignInRow(SQLModel, table=True):
    """A browser session, or a link that starts one. It is valid only while its token is."""

    __tablename__ = "sign_ins"

    digest: str = Field(primary_key=True)
    token_id: str = Field(foreign_key="tokens.id")
    is_link: bool
    expires_at: int = big()


class ReceiptRow(SQLModel, table=True):
    """A form that the console has acted on or is acting on, so that sending it again does nothing."""

    __tablename__ = "receipts"

    id: str = Field(primary_key=True)
    entries: str
    """A digest of what was sent."""
    at: int = big(index=True)
    notice: str = ""
    address: str | None = None
    """The page that the form led to. It is null until the action is done."""


class DraftRow(SQLModel, table=True):
    """The budget changes that someone has made in the console and has not applied yet."""

    __tablename__ = "drafts"

    owner: str = Field(primary_key=True, foreign_key="users.name")
    patch: list[Any] = json()


class NodeRow(SQLModel, table=True):
    """A node as it was added by an admin and described by its agent."""

    __tablename__ = "nodes"

    name: str = Field(primary_key=True)
    cluster: str
    token_digest: str | None = Field(unique=True)
    """The digest of the node's token. It is None once the node has been removed."""
    hardware: dict[str, Any] | None = json(default=None)
    """What its agent reported on joining. It is None until then."""
    drain_reason: str | None = None

    @property
    def removed(self) -> bool:
        return self.token_digest is None


class WindowRow(SQLModel, table=True):
    """A maintenance window, which opens once or repeats by a cron expression."""

    __tablename__ = "maintenance_windows"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    author: str
    cluster: str | None
    nodes: list[str] = json()
    since: int = big()
    """When the window opens or, if it repeats, the time from which it does."""
    repeat: str | None
    zone: str | None
    length: int = big()
    reason: str
    cancelled_by: str | None = None
    cancelled_openings: list[int] | None = json(default=None)
    """The opening times of the single occurrences that were cancelled."""


class RolloutRow(SQLModel, table=True):
    """An admin's request to run a command or a reboot on a list of nodes."""

    __tablename__ = "rollouts"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    author: str
    created_at: int = big()
    nodes: list[str] = json()
    command: list[str] = json()
    reboot: bool
    at_once: int
    timeout: int = big()
    takes_drained: bool = False
    cancelled_by: str | None = None


class JobRow(SQLModel, table=True):
    """A job as it was submitted, with what people have asked for since. Its progress is in `JobStatusRow`."""

    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("owner", "idempotency_key"),
        Index(None, "owner", "id"),
        Index(None, "budget_id", "id"),
        Index(None, "group_id", "id", sqlite_where=_IN_A_GROUP, postgresql_where=_IN_A_GROUP),
        Index(None, "group_id", "member", sqlite_where=_IN_A_GROUP, postgresql_where=_IN_A_GROUP),
        Index(None, "job_class", "id", sqlite_where=_IN_A_CLASS, postgresql_where=_IN_A_CLASS),
        NEVER_REUSES_IDS,
    )

    id: int = serial()
    owner: str = Field(foreign_key="users.name")
    name: str | None = Field(index=True)
    budget_id: str | None = Field(foreign_key="budgets.id")
    """The budget that the job was submitted to. A `JobMoveRow` overrides it."""
    free: bool
    spec: dict[str, Any] = json()
    """The job's spec, with the site's defaults filled in."""
    submitted_at: int = big()
    idempotency_key: str | None = None
    request_digest: str | None = None
    held_by: str | None = None
    cancelled_by: str | None = None
    group_id: int | None = big(default=None)
    member: int | None = None
    replaced_by: int | None = big(default=None)
    """The id of the job that retries this one."""
    wanted_attempts: int | None = None
    """For a session, the number of attempts after which it is parked. It is None for other jobs."""
    job_class: str | None = None
    environment_id: str | None = None
    """The id of the `EnvironmentRow` whose variables the job inherits."""


class GroupRow(SQLModel, table=True):
    """A sweep or a service, whose jobs were submitted together."""

    __tablename__ = "groups"
    __table_args__ = (UniqueConstraint("owner", "idempotency_key"), NEVER_REUSES_IDS)

    id: int = serial()
    owner: str = Field(foreign_key="users.name")
    name: str | None
    limit: int | None
    submitted_at: int = big()
    idempotency_key: str | None = None
    request_digest: str | None = None


class SharedListsRow(SQLModel, table=True):
    """The long lists of job ids and nodes that the specs of a group's members refer to. A row never changes."""

    __tablename__ = "shared_lists"
    __table_args__ = NEVER_REUSES_IDS

    id: int = serial()
    lists: dict[str, list[str]] = json()


class BookingRow(SQLModel, table=True):
    """A booking of GPUs for one leaf budget, either for a period or for a service until that is stopped."""

    __tablename__ = "bookings"
    __table_args__ = (UniqueConstraint("author", "idempotency_key"), NEVER_REUSES_IDS)

    id: int = serial()
    author: str
    budget_id: str = Field(foreign_key="budgets.id")
    cluster: str
    gpus: int
    """The number of GPUs over all nodes and replicas."""
    since: int = big()
    until: int | None = big()
    reason: str
    group_id: int | None = big(default=None)
    """For a service, the group of its jobs. There is one job for each replica, and as many again stand by."""
    replicas: int | None = None
    warm_up: int = big(default=0)
    cancelled_by: str | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None


class SecretRow(SQLModel, table=True):
    """One of a person's secrets, encrypted with the site's key."""

    __tablename__ = "secrets"

    owner: str = Field(primary_key=True, foreign_key="users.name")
    name: str = Field(primary_key=True)
    sealed: bytes
    set_at: int = big()


class EnvironmentRow(SQLModel, table=True):
    """The variables of a shell that jobs were submitted from, encrypted as a secret is."""

    __tablename__ = "environments"

    id: str = Field(primary_key=True)
    """A keyed digest of its owner and its variables, so that equal ones are stored once."""
    sealed: bytes


class ScriptRow(SQLModel, table=True):
    """The script of batch jobs that came by sbatch."""

    __tablename__ = "scripts"

    id: str = Field(primary_key=True)
    """A digest of its owner and its content, so that equal ones are stored once."""
    owner: str
    content: bytes


class NoticeRow(SQLModel, table=True):
    """The notices for a job's owner that a node produced while it prepared an attempt."""

    __tablename__ = "attempt_notices"

    job_id: int = big(primary_key=True)
    attempt: int = Field(primary_key=True)
    notices: list[str] = json()


class GpuUseRow(SQLModel, table=True):
    """The samples of how one replica used its GPUs."""

    __tablename__ = "gpu_use"

    job_id: int = big(primary_key=True)
    attempt: int = Field(primary_key=True)
    replica: int = Field(primary_key=True)
    samples: list[Any] = json()
    """Each sample has a start, an end, a utilisation and a memory. Neighbours are merged as the list grows."""
    last_mark: int = big()
    idle_since: int | None = big(default=None)


class JobProgressRow(SQLModel, table=True):
    """The latest progress that a job's ensemble has reported."""

    __tablename__ = "job_progress"

    job_id: int = big(primary_key=True)
    attempt: int
    reported_at: int = big()
    figures: dict[str, Any] = json()


class JobStepRow(SQLModel, table=True):
    """The latest state that a Slurm job has reported of one of its steps."""

    __tablename__ = "job_steps"

    job_id: int = big(primary_key=True)
    attempt: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    started_at: int = big()
    ended_at: int | None = big(default=None)
    figures: dict[str, Any] = json()


class IdleTimeRow(SQLModel, table=True):
    """One day's GPU time that was held and not used, in the ledger's unit. Free jobs have an empty budget id."""

    __tablename__ = "idle_time"

    day: int = Field(primary_key=True)
    cluster: str = Field(primary_key=True)
    budget_id: str = Field(primary_key=True)
    person: str = Field(primary_key=True)
    amount: int = big()


class EarlierSettingsRow(SQLModel, table=True):
    """The one row with the settings that the scheduler falls back on if it has to set the present ones aside."""

    __tablename__ = "earlier_settings"

    id: str = Field(default="site", primary_key=True)
    settings: dict[str, Any] = json()
