"""Splits a scenario into the period that the search sees, and the held-out period that validates the winner."""

from dataclasses import replace
from datetime import timedelta

from allot_core.api.units import DAY, HOUR, count, duration
from allot_protocol.files.text_files import FileError
from allot_sim.scenario.model import Scenario

FEWEST_JOBS = 10


def choose_split(scenario: Scenario, asked: int | None) -> int:
    """Returns the time of the split, which by default holds out the last third of the jobs.

    It goes by jobs and not by time, since a trace's last weeks often hold only the tails of long jobs.
    """
    (first, last), times = scenario.period, submissions(scenario)
    if len(times) < 2 * FEWEST_JOBS:
        raise FileError(
            f"The scenario has {count(len(times), 'charged job')} between its warmup and its duration, and tuning "
            f"needs at least {2 * FEWEST_JOBS}. Use a longer history, or a shorter simulation.warmup."
        )
    if asked is not None and not first < asked < last:
        raise FileError(
            f"--check-from {duration(asked)} is outside the period that is measured. "
            f"Give a time between {duration(first)} and {duration(last)}."
        )
    if (split := asked) is None:
        split = times[min(len(times) * 2 // 3, len(times) - FEWEST_JOBS)]
        if split - times[FEWEST_JOBS - 1] > DAY:
            split -= split % HOUR
    before = sum(time < split for time in times)
    if min(before, len(times) - before) < FEWEST_JOBS:
        earliest, latest = times[FEWEST_JOBS - 1], times[-FEWEST_JOBS]
        remedy = f"Give --check-from a time after {duration(earliest)}, and no later than {duration(latest)}."
        raise FileError(
            f"A cut at {duration(split)} leaves {count(before, 'charged job')} to search on and "
            f"{len(times) - before:,} to check on, and each period needs {FEWEST_JOBS}. "
            + (remedy if earliest < latest else "Use a history whose jobs do not all arrive at once.")
        )
    return split


def submissions(scenario: Scenario) -> list[int]:
    """Returns the sorted submission times of the charged jobs that count in the metrics."""
    first, last = scenario.period
    charged = (job.request for job in scenario.jobs if job.request.min_runtime)
    return sorted(job.submit for job in charged if first <= job.submit < last and scenario.could_fit(job))


def search_period(scenario: Scenario, split: int) -> Scenario:
    """Returns the scenario cut off at the split."""
    return replace(
        _with_time(scenario, "duration", split),
        jobs=[job for job in scenario.jobs if job.request.submit < split],
        drains=[drain for drain in scenario.drains if drain.at < split],
        faults=[fault for fault in scenario.faults if fault.at < split],
        windows=[window for window in scenario.windows if window.at < split],
    )


def validation_period(scenario: Scenario, split: int) -> Scenario:
    """Returns the scenario measured from the split.

    All before it is warm-up, so it starts with a queue and standings.
    """
    return _with_time(scenario, "warmup", split)


def _with_time(scenario: Scenario, name: str, time: int) -> Scenario:
    simulation = scenario.site.simulation.model_copy(update={name: timedelta(milliseconds=time)})
    return replace(scenario, site=scenario.site.model_copy(update={"simulation": simulation}))
