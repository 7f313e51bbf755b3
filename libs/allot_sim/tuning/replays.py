"""Replays a scenario under many settings, in processes that end with their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any, NamedTuple

from allot_protocol.files.text_files import FileError
from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.files import read_scenario
from allot_sim.scenario.model import Scenario
from allot_sim.tuning.goals import Summary
from allot_sim.tuning.space import Settings

_done: Any
"""This array holds the progress of each replay of a batch, and is shared with the parent process."""


class Replay(NamedTuple):
    """Tells a worker process which scenario to replay, with which settings, and for which period."""

    folder: Path
    overrides: Sequence[str]
    changes: Settings
    period: Callable[[Scenario, int], Scenario]
    split: int


RunAll = Callable[[Sequence[Replay], Callable[[float], None]], list[Summary]]
"""Such a function runs a batch, and reports how many replays are done, with fractions for those under way."""


@contextmanager
def replayer(workers: int, largest_batch: int) -> Iterator[RunAll]:
    """Starts a pool of worker processes, and yields the function that runs a batch of replays in it."""
    done, others = RawArray("d", largest_batch), set(multiprocessing.active_children())

    def run_all(replays: Sequence[Replay], on_progress: Callable[[float], None]) -> list[Summary]:
        done[:] = [0.0] * largest_batch
        # Workers start here and inherit the mask, so Ctrl-C reaches only the parent, even while they import.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            pending = [pool.submit(_run, replay, slot) for slot, replay in enumerate(replays)]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        while (state := wait(pending, timeout=0.2)).not_done:
            for finished in state.done:
                finished.result()  # A failure need not wait for the others.
            on_progress(sum(done))
        return [each.result() for each in pending]

    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (done,)) as pool:
        try:
            yield run_all
        except BrokenProcessPool:
            raise FileError("A trial's process was killed, perhaps for want of memory. Use fewer --workers.") from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start_worker(done: Any) -> None:
    global _done
    _done = done
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(replay: Replay, slot: int) -> Summary:
    def report(part: float) -> None:
        _done[slot] = part

    # Read afresh, as `allot sim run --set` would: some settings change the jobs as they are read.
    changes = (f"policy.{name}={value}" for name, value in replay.changes.items())
    scenario = replay.period(read_scenario(replay.folder, [*replay.overrides, *changes]), replay.split)
    summary = summarise(simulate(scenario, "budget", report))
    report(1)
    return summary
