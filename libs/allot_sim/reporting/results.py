"""Runs simulations, and writes their attempts, promises, summaries and reports to a folder."""

import contextlib
import json
import multiprocessing
import os
import queue
import re
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

from allot_core.api.units import DAY
from allot_protocol.files.tables import seconds, write_rows
from allot_protocol.files.text_files import FileError
from allot_sim.engine.world import simulate
from allot_sim.reporting import report
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.model import Scenario

Summary = dict[str, Any]

_progress: "multiprocessing.Queue[tuple[str, float]]"


class Trial(NamedTuple):
    """A trial is one named simulation of a scenario under a policy."""

    name: str
    scenario: Scenario
    policy: str
    judged_as: Scenario | None = None
    """If set, the metrics use this scenario instead.

    It has the same jobs and nodes, with constraints and calendars that the scheduler was not told of.
    """

    @property
    def folder_name(self) -> str:
        return re.sub(r"[^\w.=-]", "_", self.name)


def run_trial(trial: Trial, folder: Path, on_progress: Callable[[float], None]) -> Summary:
    """Simulates one trial, writes its files into `folder`, and returns its summary."""
    history = simulate(trial.scenario, trial.policy, on_progress)
    if judged_as := trial.judged_as:
        history.scenario, jobs = judged_as, {job.request.id: job for job in judged_as.jobs}
        for each in history.runs:
            each.job = jobs.get(each.job.request.id, each.job)
    history.promises = [promise for promise in history.promises if promise.start_by - promise.made_at <= DAY]
    settings = trial.scenario.site.as_written().get("policy", {})
    physics = trial.scenario.site.simulation.model_dump(mode="json")
    summary = {"policy": trial.policy, "settings": settings, "simulation": physics, **summarise(history)}

    replicas = (
        (
            run.job.request.id,
            run.number,
            node,
            " ".join(map(str, gpus)),
            seconds(run.start),
            seconds(run.end),
            run.outcome,
        )
        for run in history.runs
        for node, gpus in run.placement
    )
    write_rows(folder / "attempts.csv", ("job", "attempt", "node", "gpus", "start", "end", "outcome"), replicas)
    promises = ((p.job, seconds(p.made_at), seconds(p.start_by), " ".join(p.nodes)) for p in history.promises)
    write_rows(folder / "promises.csv", ("job", "made_at", "start_by", "nodes"), promises)
    (folder / "report.html").write_text(report.render_run(trial.name, history, summary), encoding="utf-8")
    _write_summary(folder, summary)
    on_progress(1)
    return summary


def compare_trials(
    trials: Sequence[Trial], folder: Path, on_progress: Callable[[str, float], None]
) -> dict[str, Summary]:
    """Runs each trial in a process and a folder of its own, and writes a report that compares them."""
    context = multiprocessing.get_context("spawn")
    progress: multiprocessing.Queue[tuple[str, float]] = context.Queue()
    with ProcessPoolExecutor(
        min(len(trials), len(os.sched_getaffinity(0))), context, _start_worker, (progress,)
    ) as pool:
        try:
            pending = [pool.submit(_run_in_worker, trial, folder / trial.folder_name) for trial in trials]
            while not all(result.done() for result in pending):
                with contextlib.suppress(queue.Empty):
                    on_progress(*progress.get(timeout=0.1))
            summaries = {trial.name: result.result() for trial, result in zip(trials, pending, strict=True)}
        except BrokenProcessPool:
            raise FileError(
                "A trial's process was killed, perhaps for want of memory. Compare fewer at once."
            ) from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
    links = {trial.name: f"{trial.folder_name}/report.html" for trial in trials}
    (folder / "report.html").write_text(
        report.render_comparison(trials[0].scenario, summaries, links), encoding="utf-8"
    )
    _write_summary(folder, summaries)
    return summaries


def _write_summary(folder: Path, summary: Summary) -> None:
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def _start_worker(progress: "multiprocessing.Queue[tuple[str, float]]") -> None:
    global _progress
    _progress = progress
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the pool.


def _run_in_worker(trial: Trial, folder: Path) -> Summary:
    folder.mkdir()
    return run_trial(trial, folder, lambda done: _progress.put((trial.name, done)))
