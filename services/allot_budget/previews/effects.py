"""Computes an edit's effects by simulating the last week and the next hours, each with and without the edit."""

import contextlib
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from sqlmodel import col, select

from allot_budget.previews.last_week import NO_LEAF, Week, leaf_finder, load_week
from allot_core.api.events import requests
from allot_core.api.model import MILLI, BudgetTree, Charge
from allot_core.api.scheduling import Site
from allot_core.api.units import HOUR, duration
from allot_protocol.base.units import maybe_datetime, to_datetime
from allot_protocol.models.previews import Course, Effects, LeafEffect, StopEffect
from allot_sim.api.simulation import (
    BudgetScheduler,
    Preemption,
    job_timelines,
    predict_preemptions,
    simulate_with,
    wait_statistics,
)
from allot_store.budget_edits import load_budgets, patches
from allot_store.db import Database, batches
from allot_store.repositories import PUBLIC_NAME
from allot_store.snapshot import load_site
from allot_store.tables import JobRow

_NICENESS = 10
"""The services go first, and yet a preview on a busy host comes to an end."""
_REPLAY_PART = 0.9
_BETWEEN_REPORTS_SECONDS = 0.5


class _Side(NamedTuple):
    """Holds the results of one of the two simulations: with the edit, or without it."""

    courses: dict[str, Course]
    stops: dict[str, Preemption]


def compute_effects(
    database: Database,
    patch: patches.Patch,
    moves: dict[str, str],
    now: int,
    on_progress: Callable[[float], None],
) -> Effects:
    """Returns how the patch would change each leaf's GPU time and waits, and which jobs it would stop sooner."""
    with database.reading() as session:
        old, site = load_budgets(session), load_site(session, now)
        week = load_week(session, site, now)
    new = patches.applied(old, patch).tree
    horizon = site.policy.max_min_runtime + HOUR
    # Both sides are summed by who pays after the edit, so that a job which only moves is nobody's gain.
    simulate_side = partial(_simulate, week, site, week.payers(new, moves), leaf_finder(new, moves), horizon)
    without, with_edit = _in_parallel(
        [partial(simulate_side, old.tree, {}), partial(simulate_side, new, moves)], on_progress
    )
    leaves = [
        LeafEffect(
            path="(archived)" if key == NO_LEAF else new.path(key),
            without_edit=before,
            with_edit=with_edit.courses[key],
        )
        for key, before in without.courses.items()
    ]
    ahead = (
        f"For the stops, the edit is made now. In the next {duration(horizon)} no job arrives and none ends by "
        "itself, so real stops may be fewer or later. Protected jobs are never stopped."
    )
    return Effects(
        since=to_datetime(week.since),
        until=to_datetime(now),
        jobs=len(week.jobs),
        leaves=sorted(leaves, key=lambda leaf: leaf.without_edit.gpu_hours - leaf.with_edit.gpu_hours),
        stops=_sooner_stops(database, site, without.stops, with_edit.stops),
        assumptions=[*week.assumptions, ahead],
    )


def _simulate(
    week: Week,
    site: Site,
    payers: dict[str, str],
    leaf_for: Callable[[str], str],
    horizon: int,
    tree: BudgetTree,
    moves: dict[str, str],
    report: Callable[[float], None],
) -> _Side:
    scenario, charges = week.scenario(tree, moves), set[Charge]()
    scheduler = BudgetScheduler(scenario, lambda plan: charges.update(plan.changes.charges))
    history = simulate_with(scenario, scheduler, lambda part: report(part * _REPLAY_PART))
    # As the ledger counts: with parts of GPUs, and with booked ones that no job used.
    used: defaultdict[str, int] = defaultdict(int)
    for charge in charges:
        if charge.budget is not None:
            leaf = payers[charge.job_id] if charge.job_id else leaf_for(charge.budget.rpartition("/")[2])
            used[leaf] += charge.rate * ((charge.until or week.until) - charge.since)
    waited = wait_statistics(
        history, job_timelines(history), lambda job: [payers[job.request.id]] if job.request.min_runtime else []
    )
    courses = {
        leaf: Course(
            gpu_hours=round(used[leaf] / MILLI / HOUR, 3),
            median_wait_seconds=each.get("p50", 0),
            p90_wait_seconds=each.get("p90", 0),
            mean_delay_seconds=each.get("mean_delay", 0),
        )
        for leaf in sorted({*waited, *(leaf_for(booked.budget) for booked in week.bookings)})
        for each in [waited.get(leaf, {})]
    }
    requests.set_budgets(site, tree)
    for job in [job for job in site.jobs.values() if job.budget in moves]:
        requests.move_job(site, job, moves[job.budget or ""], week.until)
    stops = predict_preemptions(
        site, week.until, week.until + horizon, lambda part: report(_REPLAY_PART + part * (1 - _REPLAY_PART))
    )
    return _Side(courses, stops)


def _sooner_stops(
    database: Database, site: Site, without: dict[str, Preemption], with_edit: dict[str, Preemption]
) -> list[StopEffect]:
    sooner = {job: stop for job, stop in with_edit.items() if job not in without or stop.at < without[job].at}
    with database.reading() as session:
        named = (select(JobRow.id, PUBLIC_NAME).where(col(JobRow.id).in_(ids)) for ids in batches([*map(int, sooner)]))
        names = {job_id: name for query in named for job_id, name in session.exec(query)}
    return [
        StopEffect(
            job_id=job.id,
            name=names[job.serial],
            owner=job.owner,
            budget=job.budget and site.tree.path(job.budget),
            gpus=job.size,
            at=to_datetime(stop.at),
            without_edit=maybe_datetime(without[job.id].at if job.id in without else None),
            reason=stop.reason,
        )
        for job_id, stop in sorted(sooner.items(), key=lambda entry: entry[1].at)
        for job in [site.jobs[job_id]]
    ]


_Work = Callable[[Callable[[float], None]], _Side]


def _in_parallel(works: list[_Work], on_progress: Callable[[float], None]) -> list[_Side]:
    """Runs each simulation in a forked process, which has its own copy of the site to change."""
    context = multiprocessing.get_context("fork")
    progress, results = context.RawArray("d", len(works)), {}

    def work(index: int, pipe: Connection, parent: int) -> None:
        def report(part: float) -> None:
            progress[index] = part
            if os.getppid() != parent:
                os._exit(1)

        os.nice(_NICENESS)
        pipe.send(works[index](report))

    with contextlib.ExitStack() as stack:
        pipes = []
        for index in range(len(works)):
            ours, theirs = context.Pipe(duplex=False)
            with theirs:
                (child := context.Process(target=work, args=(index, theirs, os.getpid()))).start()
            stack.callback(child.join)
            stack.callback(child.kill)
            pipes.append(stack.enter_context(ours))
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            ready = wait(waiting, _BETWEEN_REPORTS_SECONDS)
            results.update({pipe: pipe.recv() for pipe in waiting if pipe in ready})
            on_progress(sum(progress) / len(works))
    return [results[pipe] for pipe in pipes]
