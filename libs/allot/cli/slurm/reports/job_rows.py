"""The rows of a report on jobs: a job, one of its earlier runs, a folded part of an array, or a step."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from allot.cli.slurm.values.arrays import format_indices
from allot.cli.slurm.values.host_lists import fold_hosts
from allot_protocol.views.slurm_reports import ListedJob, Request, Run

if TYPE_CHECKING:
    from allot_protocol.views.steps import Step

BATCH = "batch"
_NOT_ELIGIBLE = ("JobHeldUser", "JobHeldAdmin", "Dependency")
_USUAL_INDICES_LENGTH = 64


class JobRow:
    """A job as it stands, or as it stood when it had been restarted `restarts` times."""

    __slots__ = ("folded", "job", "limit", "now", "request", "restarts", "run", "slurm")

    def __init__(self, job: ListedJob, request: Request, now: int, restarts: int | None = None) -> None:
        self.job, self.request, self.slurm, self.now = job, request, request.slurm, now
        self.restarts = job.restarts if restarts is None else restarts
        self.run: Run | None = job.runs[self.restarts] if self.restarts < len(job.runs) else None
        self.folded: list[int] | None = None
        """The indices of all the members of an array that this row stands for."""
        self.limit: int | None = None
        """The array's limit, which is written after those indices."""

    def earlier(self) -> "Iterator[JobRow]":
        """Yield a row for each run after which the job was requeued."""
        return (JobRow(self.job, self.request, self.now, restarts) for restarts in range(self.restarts))

    @property
    def array_id(self) -> int:
        return int(self.slurm.array_job_id or self.job.id)

    @property
    def raw_id(self) -> int:
        return self.array_id if self.folded else self.job.id

    @property
    def id(self) -> str:
        """Such as `123`, `123_4` or `123_[5-9%2]`."""
        if self.job.array_index is None:
            return str(self.job.id)
        return f"{self.array_id}_[{self.indices}]" if self.folded else f"{self.array_id}_{self.job.array_index}"

    @property
    def indices(self) -> str | None:
        """Its indices in its array. Long ones are cut short, unless SLURM_BITSTR_LEN is 0."""
        if not self.folded:
            return None if self.job.array_index is None else str(self.job.array_index)
        written, chosen = format_indices(self.folded), os.environ.get("SLURM_BITSTR_LEN", "")
        longest = int(chosen[:9]) if chosen.isdecimal() else _USUAL_INDICES_LENGTH
        if 4 < longest < len(written):
            written = f"{written[: longest - 3]}..."
        return f"{written}%{self.limit}" if self.limit else written

    @property
    def is_batch(self) -> bool:
        return self.slurm.kind == BATCH

    @property
    def partition(self) -> str:
        return self.run.partition if self.run else self.slurm.partition or ""

    @property
    def priority(self) -> int:
        """Slurm's priorities are positive, and 0 means held."""
        return 0 if self.job.reason.startswith("JobHeld") else max(1, 1 + self.request.priority)

    @property
    def submitted_at(self) -> int:
        """Slurm counts a requeue as another submission."""
        return (self.restarts and self.job.runs[self.restarts - 1].ended_at) or self.job.submitted_at

    @property
    def eligible_at(self) -> int | None:
        if self.run:
            return min(self.run.started_at, max(self.submitted_at, self.request.not_before or 0))
        return None if self.job.reason in _NOT_ELIGIBLE else max(self.submitted_at, self.request.not_before or 0)

    @property
    def started_at(self) -> int | None:
        return self.run.started_at if self.run else None

    @property
    def ended_at(self) -> int | None:
        return self.run.ended_at if self.run else self.job.ended_at

    @property
    def expected_start(self) -> int | None:
        """When it started, or is promised to, or may at the earliest. One that never ran starts as it ends."""
        begin = self.request.not_before
        return self.started_at or self.ended_at or self.job.start_by or (begin if (begin or 0) > self.now else None)

    @property
    def expected_end(self) -> int | None:
        start, limit = self.started_at or self.job.start_by, self.request.time_limit
        return self.ended_at or (start + limit if start and limit else None)

    @property
    def elapsed(self) -> int:
        return max(0, (self.run.ended_at or self.now) - self.run.started_at) if self.run else 0

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(part.node for part in self.run.parts)) if self.run else []

    @property
    def node_list(self) -> str:
        return self.run.parts[0].node if self.run and len(self.run.parts) == 1 else fold_hosts(self.nodes)

    @property
    def node_count(self) -> int:
        return len(self.nodes) if self.run else self.request.nodes

    @property
    def cpus(self) -> int:
        return sum(part.cpus for part in self.run.parts) if self.run else self.request.cpus

    @property
    def size(self) -> tuple[int, int, int, int]:
        """The CPUs, memory, nodes and GPUs that it holds or held, or else asks for."""
        if not self.run:
            return self.request.cpus, self.request.memory, self.request.nodes, self.request.gpus
        parts = self.run.parts
        return self.cpus, sum(part.memory for part in parts), self.node_count, sum(len(part.gpus) for part in parts)


def fold_arrays(rows: Iterable[JobRow], *, by_index: bool) -> list[JobRow]:
    """Put the members of an array that have never run, and are alike, into the row of the first.

    If members were asked for `by_index`, the array's limit is left out, and one that has no like keeps its plain id.
    """
    kept: list[JobRow] = []
    firsts: dict[tuple[Any, ...], tuple[JobRow, list[int]]] = {}
    for row in rows:
        job = row.job
        if job.array_index is None or job.runs:
            kept.append(row)
            continue
        hold = job.reason if job.reason.startswith("JobHeld") else None
        alike = (row.slurm.array_job_id, job.state, job.name, hold, job.cancelled_by)
        if (key := (*alike, row.slurm.partition, row.slurm.account, row.request.time_limit)) not in firsts:
            firsts[key] = row, []
            kept.append(row)
        firsts[key][1].append(job.array_index)
    for row, indices in firsts.values():
        if len(indices) > 1 or (row.job.state == "PENDING" and not by_index):
            row.folded, row.limit = indices, None if by_index else row.request.array_limit
    return kept


class StepRow(NamedTuple):
    """One step of a run: the batch script itself, or what one `srun` started."""

    of: JobRow
    number: str
    name: str
    state: str
    nodes: list[str]
    tasks: int
    cpus: int
    memory: int
    gpus: int
    time_limit: int | None
    started_at: int
    ended_at: int | None
    exit_code: int
    signal: int

    @property
    def id(self) -> str:
        return f"{self.of.id}.{self.number}"

    @property
    def elapsed(self) -> int:
        return max(0, (self.ended_at or self.of.now) - self.started_at)


def steps_of(row: JobRow, numbered: "Iterable[Step]") -> list[StepRow]:
    """Return the steps of a row's run, given those that `srun` started in it."""
    if not (run := row.run):
        return []
    return [_batch_step(row, run)] * row.is_batch + [_numbered_step(row, run, step) for step in numbered]


def _batch_step(row: JobRow, run: Run) -> StepRow:
    """A script that was stopped has the state of how it ended, and so has completed if it then exited with 0."""
    state = "CANCELLED" if run.signal or run.state == "NODE_FAIL" else "FAILED" if run.exit_code else "COMPLETED"
    node, cpus, memory, gpus = run.parts[0]
    return StepRow(
        of=row,
        number=BATCH,
        name=BATCH,
        state="RUNNING" if run.ended_at is None else run.state if run.state == "OUT_OF_MEMORY" else state,
        nodes=[node],
        tasks=1,
        cpus=cpus,
        memory=memory,
        gpus=len(gpus),
        time_limit=None,
        started_at=run.started_at,
        ended_at=run.ended_at,
        exit_code=run.exit_code,
        signal=run.signal,
    )


def _numbered_step(row: JobRow, run: Run, step: "Step") -> StepRow:
    nodes = set(step.nodes)
    memory = sum(part.memory for part in run.parts if part.node in nodes)
    return StepRow(
        of=row,
        number=str(step.number),
        name=step.name,
        state=step.state.upper(),
        nodes=step.nodes,
        tasks=step.tasks,
        cpus=step.cpus,
        memory=min(memory, row.slurm.mem_per_cpu * step.cpus) if row.slurm.mem_per_cpu else memory,
        gpus=step.gpus,
        time_limit=step.time_limit_seconds,
        started_at=int(step.started_at.timestamp()),
        ended_at=int(step.ended_at.timestamp()) if step.ended_at else None,
        exit_code=0 if step.signal else step.exit_code,
        signal=step.signal,
    )
