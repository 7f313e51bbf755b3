"""Waits for the preview of an edit, and prints it."""

import time

from rich.console import Console
from rich.progress import Progress

from allot.cli.common.options import print_json
from allot.cli.common.tables import gpu_time, local_time, print_table
from allot.client import Client
from allot.errors import AllotError
from allot_core.api.units import count, duration
from allot_protocol.models.previews import Effects, LeafEffect

_LONGEST_IN_THE_QUEUE_SECONDS = 300


def show_preview(client: Client, preview_id: str, as_json: bool) -> None:
    deadline = time.monotonic() + _LONGEST_IN_THE_QUEUE_SECONDS
    with Progress(console=(console := Console(stderr=True)), transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying the last week", total=1)
        for preview in client.budgets.watch_preview(preview_id):
            if preview.state == "pending" and time.monotonic() > deadline:
                raise AllotError(
                    f"The preview did not begin in {_LONGEST_IN_THE_QUEUE_SECONDS} s. Check that the worker runs."
                )
            bar.update(task, completed=preview.progress)
    if preview.effects is None:
        raise AllotError(preview.message or f"The preview is {preview.state}.")
    print_json(preview) if as_json else _print(preview.effects)


def _print(effects: Effects) -> None:
    print(f"\nReplaying {count(effects.jobs, 'job')} since {local_time(effects.since)}:")
    columns = ["BUDGET", "WITHOUT>", "WITH>", "CHANGE>", "MEDIAN WAIT", "P90 WAIT", "MEAN DELAY"]
    print_table(columns, map(_row, effects.leaves)) if effects.leaves else print("No charged job ran or waited.")
    print(f"\n{count(len(effects.stops), 'running job')} could be stopped sooner{':' if effects.stops else '.'}")
    stops = (
        [stop.job_id, stop.owner, stop.budget, str(stop.gpus), local_time(stop.at), local_time(stop.without_edit)]
        for stop in effects.stops
    )
    if effects.stops:
        print_table(["JOB>", "OWNER", "BUDGET", "GPUS>", "WITH", "WITHOUT"], stops)
    print("\nAssumed:", *effects.assumptions, sep="\n  ")
    print("\nNothing was changed: this was a preview.")


def _row(leaf: LeafEffect) -> list[str | None]:
    before, after = leaf.without_edit, leaf.with_edit
    gain = (after.gpu_hours - before.gpu_hours) * 3600
    return [
        leaf.path,
        gpu_time(before.gpu_hours * 3600),
        gpu_time(after.gpu_hours * 3600),
        f"{'+' if gain > 0 else '-'}{gpu_time(abs(gain))}" if gain else None,
        f"{_wait(before.median_wait_seconds)} -> {_wait(after.median_wait_seconds)}",
        f"{_wait(before.p90_wait_seconds)} -> {_wait(after.p90_wait_seconds)}",
        f"{_wait(before.mean_delay_seconds)} -> {_wait(after.mean_delay_seconds)}",
    ]


def _wait(seconds: float) -> str:
    return duration(round(seconds / 60) * 60_000 if seconds > 600 else round(seconds) * 1000)
