"""What the scheduler has decided and heard. It is rebuilt from these at start."""

from typing import Any

from sqlalchemy import Index, text
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial

IS_RESCUE = text("lane = 'starved'")


class LeaderRow(SQLModel, table=True):
    __tablename__ = "leader"

    role: str = Field(primary_key=True)
    epoch: int = big()
    holder: str = ""
    """The `Database.client` of the process that leads. Empty once it has resigned."""
    renewed_at: int = big(default=0)


class JobStatusRow(SQLModel, table=True):
    """A job has none until the scheduler has seen it."""

    __tablename__ = "job_status"
    __table_args__ = (Index(None, "state", "job_id", "owner"),)

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    owner: str
    budget_id: str | None
    state: str
    line: str | None
    held: bool
    cancelled: bool
    queued_at: int = big()
    waiting_since: int | None = big(default=None)
    """Unlike `queued_at`, it outlasts a hold. None stands for `queued_at`."""
    attempts: int
    last_attempt: int = big(default=0)
    """Its number. That is `attempts`, unless a restore has skipped some."""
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
    """Those that the scheduler goes by. The job's spec may be ahead of them."""
    gate: str | None = None
    gate_details: dict[str, Any] | None = json(default=None)
    itinerary: dict[str, Any] | None = json(default=None)
    """Where and when it may run. For people it has a `reason`, and a `warning` that has held since `late_since`."""


class BarrierRow(SQLModel, table=True):
    """What the members of a group still wait for, if they share a long list of that."""

    __tablename__ = "barriers"

    id: str = Field(primary_key=True)
    awaited: list[Any] = json()
    message: str
    """It is newer than the one in their own `gate_details`."""


class AttemptRow(SQLModel, table=True):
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


class PromiseRow(SQLModel, table=True):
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
    """None if it was granted."""
    remedy: str


class WaitRow(SQLModel, table=True):
    """Why the jobs of one line wait."""

    __tablename__ = "waits"

    line: str = Field(primary_key=True)
    reason: str
    message: str


class NodeStatusRow(SQLModel, table=True):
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
    """`allot_core.model.health_records.Health`. None while nothing has been wrong."""
    devices: dict[str, Any] | None = json(default=None)
    """Its MIG instances, and the groups of its GPUs."""


class NodeEventRow(SQLModel, table=True):
    __tablename__ = "node_events"
    __table_args__ = (Index(None, "node", "id"), NEVER_REUSES_IDS)

    id: int = serial()
    node: str
    at: int = big()
    kind: str
    text: str


class RolloutStatusRow(SQLModel, table=True):
    __tablename__ = "rollout_status"

    rollout_id: int = big(primary_key=True, foreign_key="rollouts.id")
    state: str
    message: str
    done: list[str] = json()


class BookingStatusRow(SQLModel, table=True):
    """A booking has none until the scheduler has seen it."""

    __tablename__ = "booking_status"

    booking_id: int = big(primary_key=True, foreign_key="bookings.id")
    state: str = Field(index=True)
    """pending, active, short, over or cancelled."""
    message: str
    held_gpus: int
    stakes: list[dict[str, Any]] = json()
    """Each has a `node` and a `size`, and once it holds them its `gpus`."""


class ChargeRow(SQLModel, table=True):
    """An attempt's interval. `rate` is in thousandths of a GPU."""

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
    """A leaf's entitlement or demand, for as long as it stayed the same."""

    __tablename__ = "levels"
    __table_args__ = (Index(None, "kind", "until"),)

    kind: str = Field(primary_key=True)
    cluster: str = Field(primary_key=True)
    budget_id: str = Field(primary_key=True)
    since: int = big(primary_key=True)
    until: int | None = big()
    rate: int = big()
    cap: int | None = big(default=None)
    """Of an entitlement. Before schema 0008 the demand was capped instead."""


class DemandCorrectionRow(SQLModel, table=True):
    """Added to a leaf's demand, for news that the scheduler heard late."""

    __tablename__ = "demand_corrections"

    id: int = serial()
    cluster: str
    budget_id: str
    since: int = big()
    until: int = big(index=True)
    rate: int = big()


class BookedChargeRow(SQLModel, table=True):
    """A booking's hold on one node or, with a negative rate, the credit for a charged job that ran on it there."""

    __tablename__ = "booked_charges"

    cluster: str = Field(primary_key=True)
    budget_id: str = Field(primary_key=True)
    booking: str = Field(primary_key=True)
    node: str = Field(primary_key=True)
    """Empty in rows from before schema 0008, which have the sum for a leaf."""
    credit_for: str = Field(primary_key=True)
    since: int = big(primary_key=True)
    until: int | None = big(index=True)
    rate: int = big()
