"""The tables that the scheduler writes, with all that it has decided and heard. It rebuilds its state from them."""

from typing import Any

from sqlalchemy import Index, text
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial

IS_RESCUE = text("lane = 'starved'")
_HAS_ENDED = text("ended_at IS NOT NULL")


class LeaderRow(SQLModel, table=True):
    """The lease of the scheduler that leads."""

    __tablename__ = "leader"

    role: str = Field(primary_key=True)
    epoch: int = big()
    holder: str = ""
    """The `Database.client` of the process that leads. It is empty once that process has resigned."""
    renewed_at: int = big(default=0)


class JobStatusRow(SQLModel, table=True):
    """A job's progress. A job has no such row until the scheduler has seen it."""

    __tablename__ = "job_status"
    __table_args__ = (
        Index(None, "state", "job_id", "owner"),
        Index(None, "ended_at", "job_id", "owner", sqlite_where=_HAS_ENDED, postgresql_where=_HAS_ENDED),
    )

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    owner: str
    budget_id: str | None
    state: str
    line: str | None
    held: bool
    cancelled: bool
    queued_at: int = big()
    waiting_since: int | None = big(default=None)
    """When its wait began. Unlike `queued_at`, a hold does not reset it. None stands for `queued_at`."""
    requeued_at: int | None = big(default=None)
    """When it was last requeued on request, from which its age in the queue counts."""
    attempts: int
    last_attempt: int = big(default=0)
    """The number of its latest attempt. That equals `attempts`, unless a restore has skipped some numbers."""
    retries_used: int
    launch_failures: int
    disk_suspect_in: int | None = big(default=None)
    """The number of the first attempt that was suspected of filling a disk."""
    ran_for: int = big()
    truce: dict[str, Any] | None = json()
    exit_code: int | None
    ended_at: int | None = big()
    note: str
    terms: dict[str, Any] | None = json(default=None)
    """The job's changeable settings as the scheduler applies them. The spec may already hold newer ones."""
    gate: str | None = None
    gate_details: dict[str, Any] | None = json(default=None)
    itinerary: dict[str, Any] | None = json(default=None)
    """Where and when the job may run.

    For people it has a `reason`, and a `warning` that has held since `late_since`.
    """


class BarrierRow(SQLModel, table=True):
    """The dependencies that the members of a group still wait for, if they share a long list of them."""

    __tablename__ = "barriers"

    id: str = Field(primary_key=True)
    awaited: list[Any] = json()
    message: str
    """Says what they wait for. It is newer than the message in each member's own `gate_details`."""


class AttemptRow(SQLModel, table=True):
    """One run of a job, with its replicas and how it ended."""

    __tablename__ = "attempts"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    number: int = Field(primary_key=True)
    cluster: str
    replicas: list[dict[str, Any]] = json()
    rate: int = big()
    started_at: int = big()
    running_at: int | None = big()
    protected_until: int = big()
    start_reason: str
    stop: dict[str, Any] | None = json()
    ended_at: int | None = big(index=True)
    outcome: str | None
    exit_code: int | None
    end_reason: str
    requeued_by: str | None = None
    """Who has asked for its job to be queued again."""
    signals: list[dict[str, Any]] | None = json(default=None)
    """The newest signals that people have sent to it."""


class PromiseRow(SQLModel, table=True):
    """The time and the nodes that a waiting job has been promised for its start."""

    __tablename__ = "promises"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    cluster: str
    nodes: list[str] = json()
    start_by: int = big()
    made_at: int = big()
    firm: bool
    lane: str
    basis: str
    reason: str
    message: str


class ExtensionRow(SQLModel, table=True):
    """The answer to an owner who asked to have an attempt protected for longer."""

    __tablename__ = "extensions"

    id: str = Field(primary_key=True)
    job_id: int = big(foreign_key="jobs.id")
    attempt: int
    until: int = big()
    refusal: str | None
    """Why the request was refused. It is None if it was granted."""
    remedy: str


class WaitRow(SQLModel, table=True):
    """Why the jobs of one line wait. A line is a set of queued jobs that differ only in age."""

    __tablename__ = "waits"

    line: str = Field(primary_key=True)
    reason: str
    message: str


class NodeStatusRow(SQLModel, table=True):
    """A node's state, as the scheduler last saw it."""

    __tablename__ = "node_status"

    name: str = Field(primary_key=True, foreign_key="nodes.name")
    gpus: int
    millicpus: int = big()
    memory: int = big()
    reachable: bool
    seen_at: int | None = big()
    drains: dict[str, str] = json()
    withheld: list[int] = json()
    state: str
    idle_gpus: int
    jobs: list[str] = json()
    drained_by: int | None = big()
    health: dict[str, Any] | None = json(default=None)
    """Holds an `allot_core.model.health_records.Health`. It is None while nothing has been wrong."""
    devices: dict[str, Any] | None = json(default=None)
    """Holds the node's MIG instances, and the groups of its GPUs that are linked."""


class NodeEventRow(SQLModel, table=True):
    """One entry in the history of a node's faults and repairs."""

    __tablename__ = "node_events"
    __table_args__ = (Index(None, "node", "id"), NEVER_REUSES_IDS)

    id: int = serial()
    node: str
    at: int = big()
    kind: str
    text: str


class RolloutStatusRow(SQLModel, table=True):
    """How far a rollout has come."""

    __tablename__ = "rollout_status"

    rollout_id: int = big(primary_key=True, foreign_key="rollouts.id")
    state: str
    message: str
    done: list[str] = json()


class BookingStatusRow(SQLModel, table=True):
    """A booking's state and its nodes. A booking has no such row until the scheduler has seen it."""

    __tablename__ = "booking_status"

    booking_id: int = big(primary_key=True, foreign_key="bookings.id")
    state: str = Field(index=True)
    """It is pending, active, short, over or cancelled."""
    message: str
    held_gpus: int
    stakes: list[dict[str, Any]] = json()
    """Its booked slots. Each has a `node` and a `size`, and also its `gpus` once it holds them."""


class ChargeRow(SQLModel, table=True):
    """An interval for which an attempt is charged to a budget. `rate` is in thousandths of a GPU."""

    __tablename__ = "charges"
    __table_args__ = (Index(None, "lane", sqlite_where=IS_RESCUE, postgresql_where=IS_RESCUE),)

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    attempt: int = Field(primary_key=True)
    part: int = Field(primary_key=True)
    cluster: str
    budget_id: str | None
    owner: str
    lane: str
    rate: int = big()
    since: int = big()
    granted_until: int = big()
    until: int | None = big(index=True)


class LevelRow(SQLModel, table=True):
    """An interval in which a leaf budget's entitlement or demand stayed the same."""

    __tablename__ = "levels"
    __table_args__ = (Index(None, "kind", "until"),)

    kind: str = Field(primary_key=True)
    cluster: str = Field(primary_key=True)
    budget_id: str = Field(primary_key=True)
    since: int = big(primary_key=True)
    until: int | None = big()
    rate: int = big()
    cap: int | None = big(default=None)
    """For an entitlement, the cap that applied to it. Before schema 0008 the demand was capped instead."""


class DemandCorrectionRow(SQLModel, table=True):
    """An amount that is added to a leaf's past demand, because the scheduler heard of an event late."""

    __tablename__ = "demand_corrections"

    id: int = serial()
    cluster: str
    budget_id: str
    since: int = big()
    until: int = big(index=True)
    rate: int = big()


class BookedChargeRow(SQLModel, table=True):
    """An interval for which a booking held a part of one node.

    With a negative rate, it is the credit for a charged job that ran there.
    """

    __tablename__ = "booked_charges"

    cluster: str = Field(primary_key=True)
    budget_id: str = Field(primary_key=True)
    booking: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    """It is empty in rows from before schema 0008, which hold the sum for a leaf."""
    credit_for: str = Field(primary_key=True)
    since: int = big(primary_key=True)
    until: int | None = big(index=True)
    rate: int = big()


class SetAsideRow(SQLModel, table=True):
    """A record that the scheduler fails on, and therefore works without."""

    __tablename__ = "set_aside"

    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    since: int = big()
    error: str
