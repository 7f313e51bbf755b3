"""Builds a scenario that has one job for each Slurm job that held GPUs."""

import math
import statistics
from collections import Counter
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from allot_core.api.model import Policy
from allot_core.api.units import DAY, count, duration
from allot_protocol.files.text_files import FileError
from allot_sim.scenario.model import JobRequest, Scenario
from allot_sim.scenario.traces import scenario_from_trace
from allot_sim.slurm.accounts import Accounts, as_name
from allot_sim.slurm.sacct import Clock, NoGpus, Skipped, SlurmRun, read_sacct

_POLICY = Policy()
_MOST_PARTITIONS = 1000
_REACH = 4 * 365 * DAY


class Imported(NamedTuple):
    """Holds an imported scenario, the rows that were skipped, and sentences that say what was assumed."""

    scenario: Scenario
    skipped: list[Skipped]
    notes: list[str]


def import_sacct(
    path: Path, dump: Path | None, nodes: int, gpus_per_node: int, time_format: str | None, zone: tzinfo | None = None
) -> Imported:
    """Imports the output of `sacct`. `dump` is an optional `sacctmgr dump`, which gives the tree and its shares."""
    accounts = Accounts()
    if dump:
        accounts.read(dump)
    rows = list(read_sacct(path, Clock(time_format, zone)))
    runs, outlying = _without_outliers([row for row in rows if isinstance(row, SlurmRun)])
    skipped = sorted([*outlying, *(row for row in rows if isinstance(row, Skipped))])
    without_gpus = [row for row in rows if isinstance(row, NoGpus)]
    if not runs:
        why = (
            f"Line {skipped[0].line}: {skipped[0].why}."
            if skipped
            else "Slurm records GPUs only with gres/gpu in AccountingStorageTRES."
        )
        raise FileError(f"{path} has no job that held a GPU and can be read. {why}")

    # A run that is listed twice, as when two files are joined, counts once, as it was last seen.
    by_job: dict[tuple[str, ...], dict[int, SlurmRun]] = {}
    for run in sorted(runs, key=lambda run: (run.submit, len(run.key[1]), run.key, run.start, run.elapsed or 0)):
        by_job.setdefault(run.key, {})[run.start] = run
    latest = max(run.start + (run.elapsed or 0) for run in runs)
    latest = max([latest, *(row.latest for row in without_gpus if row.latest < latest + _REACH // 8)])
    budgets, leaves = accounts.as_budgets((run.account, run.user) for run in runs)
    jobs, ids = [], Counter[str]()
    for first, *later in (list(job.values()) for job in by_job.values()):
        ids[first.id] += 1
        runtime = sum(latest - run.start if run.elapsed is None else run.elapsed for run in (first, *later))
        job_id = first.id if ids[first.id] == 1 else f"{first.id}#{ids[first.id]}"
        jobs.append((_request(job_id, first, leaves[first.account.lower()]), runtime))
    site = accounts.as_settings(leaves, (run.qos for run in runs))
    partitions = Counter(run.partition for run in runs if as_name(run.partition) == run.partition)
    site["slurm"]["partitions"] = {name: "main" for name, _ in partitions.most_common(_MOST_PARTITIONS)}
    site |= {"clusters": [{"name": "main", "nodes": nodes, "gpus_per_node": gpus_per_node}], "budgets": budgets}
    scenario = scenario_from_trace(site, jobs)

    uneven = len({run.key for run in runs if run.gpus % run.nodes})
    too_large = sum(not scenario.could_fit(job.request) for job in scenario.jobs)
    notes = [
        f"The cluster has {count(nodes, 'node')} of {count(gpus_per_node, 'GPU')} (--gpus-per-node).",
        "A job has a replica for each node that it held, is resumable, and needs the sum of its runs.",
        f"min_runtime is the job's time limit, up to {duration(_POLICY.max_min_runtime)}, "
        f"or {duration(_POLICY.default_min_runtime)} if none is recorded. It never comes from the run time.",
        "Shares are the accounts' Fairshare. Their limits are not taken over."
        if dump
        else "Shares are equal. --accounts takes the real ones.",
        *accounts.notes,
        *([f"Left out: {count(len(without_gpus), 'row')} of jobs that held no GPU."] if without_gpus else []),
        *([f"Rounded up to equal replicas: {count(uneven, 'job')}."] if uneven else []),
        *(
            [f"Too large for these nodes: {count(too_large, 'job')}. Check --nodes and --gpus-per-node."]
            if too_large
            else []
        ),
    ]
    return Imported(scenario, skipped, notes)


def _without_outliers(runs: list[SlurmRun]) -> tuple[list[SlurmRun], list[Skipped]]:
    """Splits off runs whose times lie far from the rest, since a damaged record can say 1970 or last a century."""
    middle = statistics.median_high([run.start for run in runs] or [0])
    kept, skipped = [], []
    for run in runs:
        if all(abs(time - middle) <= _REACH for time in (run.submit, run.start, run.start + (run.elapsed or 0))):
            kept.append(run)
        else:
            skipped.append(Skipped(run.line, "its times lie more than four years from those of most rows"))
    return kept, skipped


def _request(job_id: str, run: SlurmRun, leaf: str) -> JobRequest:
    min_runtime = int(min(run.time_limit or _POLICY.default_min_runtime, _POLICY.max_min_runtime))
    return JobRequest(
        job_id, run.submit, as_name(run.user), leaf, math.ceil(run.gpus / run.nodes), run.nodes, min_runtime, True, 0
    )
