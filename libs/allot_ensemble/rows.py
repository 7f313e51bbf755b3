"""Turns the outcome of a task into its line of results.jsonl."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct

from allot_core.api.units import count
from allot_ensemble.task_files import command_hash
from allot_ensemble.tasks import Ending, Outcome, Task


class Row(Struct, gc=False, omit_defaults=True):
    """This is one line of results.jsonl. Users read these fields by their names."""

    id: str
    state: str
    exit_code: int | None
    started_at: datetime | None
    ended_at: datetime
    seconds: float
    node: str | None
    output: str | None
    tries: int
    message: str | None = None
    nodes: list[str] | None = None
    outputs: list[str | None] | None = None
    command_hash: str | None = None


def row_of(outcome: Outcome, names: Sequence[str]) -> Row:
    task, result, parts = outcome
    state = "succeeded" if result.has_succeeded else "timed_out" if result.ending is Ending.TIMED_OUT else "failed"
    started_at, ended_at = result.started_at, max(part.ended_at for part in parts) if parts else result.ended_at
    times = datetime.fromtimestamp(started_at, UTC), datetime.fromtimestamp(ended_at, UTC)
    where = names[result.node], result.output
    row = Row(task.id, state, result.exit_code, *times, round(ended_at - started_at, 6), *where, task.tries + 1)
    row.message, row.command_hash = result.trouble, command_hash(task)
    if result.ending is Ending.CRASHED:
        row.message = f"Its worker died {count(task.crashes + 1, 'time')} while it ran, at last with no other task."
    if parts:
        row.nodes, row.outputs = [names[part.node] for part in parts], [part.output for part in parts]
    return row


def skipped_row(task: Task, cause: str) -> Row:
    message = f"It comes after {cause}, which did not succeed."
    return Row(
        task.id, "skipped", None, None, datetime.now(UTC), 0, None, None, 0, message, command_hash=command_hash(task)
    )
