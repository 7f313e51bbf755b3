"""Builds a job's forecast from what the worker stored, corrected by what has become of the job since."""

import math
from datetime import timedelta
from typing import Any

from sqlmodel import Session

from allot_core.api.model import JobState
from allot_core.api.units import DAY, HOUR, MINUTE, SECOND, count, duration
from allot_protocol.base.units import Bytes, from_datetime, maybe_datetime, millis, to_datetime
from allot_protocol.jobs.forecasts import EARLY
from allot_protocol.views.forecasts import EarlyFailure, Forecast, PeakMemory, RunTime
from allot_protocol.views.jobs import Job
from allot_store.repositories import load_settings
from allot_store.tables import ForecastRow

_MEBIBYTE, _HEADROOM = 2**20, 1.25
_BASES = {
    "model": "A model of {site}, which beat each person's own {figure} on the latest of them.",
    "beaten": "The {figure} of {owner}'s {own}: a model did no better on the site's latest jobs.",
    "untried": "The {figure} of {owner}'s {own}: the site has too little history for a model.",
    "newcomer": "Little history: {owner} has {own} to learn from, so this leans on the site's {site}.",
}


def forecast_of(session: Session, job: Job, now: int) -> Forecast:
    settings = load_settings(session)
    if not settings.learning.enabled:
        message = "This site makes no forecasts. An admin can set `learning: {enabled: true}` in its settings."
        return Forecast(job_id=job.id, state="off", message=message)
    if job.ended:
        return Forecast(job_id=job.id, state="none", message="It has ended, so there is nothing to forecast.")
    if (row := session.get(ForecastRow, int(job.id))) is None:
        message = f"No estimate yet. The worker makes them about every {duration(millis(settings.learning.refresh))}."
        return Forecast(job_id=job.id, state="pending", message=message)
    start, finish = _times(job, row.details, now)
    forecast = Forecast(
        job_id=job.id,
        state="ready",
        message=_outlook(job, row.details, start, finish, now),
        made_at=to_datetime(row.made_at),
        expected_start=maybe_datetime(start),
        expected_finish=maybe_datetime(finish),
    )
    if "run_time" in row.details:
        _add_figures(forecast, job, row.details, now, settings.core_policy().max_min_runtime)
    elif job.session or job.service:
        forecast.message = forecast.message or "No estimate: it runs for as long as its owner likes."
        forecast.state = "ready" if start else "none"
    else:
        forecast.state, forecast.message = "little_history", "No estimate: too few jobs have ended on this site."
    return forecast


def _add_figures(forecast: Forecast, job: Job, details: dict[str, Any], now: int, longest_protection: int) -> None:
    lengths, origin = _prediction(job, details["run_time"], "median")
    low, median, high = map(_roughly, lengths)
    forecast.run_time = RunTime(low=_length(low), median=_length(median), high=_length(high), **origin)
    spread = f" (likely {duration(low)} to {duration(high)})" if low != high else ""
    forecast.message = f"{forecast.message or 'Estimate:'} It needs about {duration(median)} in all{spread}."
    if details["run_time"][1] == "newcomer":
        forecast.state, forecast.message = "little_history", f"{forecast.message} {origin['basis']}"
        return
    if (protection := _rounded_up(lengths[2])) <= longest_protection or not job.resumable:
        forecast.suggested_min_runtime = _length(min(protection, longest_protection))
    if "peak_memory" in details:
        sizes, origin = _prediction(job, details["peak_memory"], "median")
        least, usual, most = (Bytes(math.ceil(size / _MEBIBYTE) * _MEBIBYTE) for size in sizes)
        forecast.peak_memory = PeakMemory(low=least, median=usual, high=most, **origin)
        # Too little memory kills a job, so other people's jobs are no ground for advice.
        if details["peak_memory"][1] != "newcomer":
            step = 2**30 if most > 2**32 else 2**28
            forecast.suggested_memory = Bytes(math.ceil(most * _HEADROOM / step) * step)
    ran = sum(from_datetime(a.ended_at or to_datetime(now)) - from_datetime(a.started_at) for a in job.attempts)
    if "early_failure" in details and ran < EARLY:
        chances, origin = _prediction(job, details["early_failure"], "rate")
        forecast.early_failure = EarlyFailure(chance=round(chances[1], 3), **origin)


def _prediction(job: Job, stored: list[Any], figure: str) -> tuple[list[Any], dict[str, str]]:
    figures, reason, site, own, by_model = stored
    basis = _BASES[reason].format(site=count(site, "ended job"), own=count(own, "job"), owner=job.owner, figure=figure)
    return figures, {"source": "model" if by_model else "baseline", "basis": basis}


def _times(job: Job, details: dict[str, Any], now: int) -> tuple[int | None, int | None]:
    start, finish = details.get("start"), details.get("finish")
    if job.state != JobState.QUEUED:
        if start and len(job.attempts) > details["attempts"] and finish:
            finish += from_datetime(job.attempts[-1].started_at) - start
        return None, finish and max(finish, now)
    if job.held or start is None or len(job.attempts) != details["attempts"]:
        return None, None
    promised = from_datetime(job.waiting.start_by) if job.waiting and job.waiting.start_by else math.inf
    expected = int(min(max(start, now), promised))
    return expected, finish and max(now, finish + expected - start)


def _outlook(job: Job, details: dict[str, Any], start: int | None, finish: int | None, now: int) -> str:
    times = [f"{verb} {_from_now(at, now)}" for verb, at in (("starts", start), ("finishes", finish)) if at]
    if times:
        return f"Estimate: It {' and '.join(times)}."
    is_in_line = job.waiting and not (job.held or job.waiting.start_by)
    if is_in_line and (later_than := details.get("later_than", 0)) > now + MINUTE:
        return f"Estimate: It does not start within {duration(_roughly(later_than - now))}."
    return ""


def _from_now(time: int, now: int) -> str:
    return f"in about {duration(_roughly(time - now))}" if time > now + SECOND else "any moment now"


def _roughly(length: int) -> int:
    """Rounds a duration to no more digits than an estimate deserves."""
    steps = ((DAY, HOUR), (2 * HOUR, 10 * MINUTE), (5 * MINUTE, MINUTE), (MINUTE, 10 * SECOND), (0, SECOND))
    step = next(step for least, step in steps if length >= least)
    return max(1, round(length / step)) * step


def _rounded_up(length: int) -> int:
    step = 30 * MINUTE if length > 2 * HOUR else 5 * MINUTE if length > 15 * MINUTE else MINUTE
    return -(-length // step) * step


def _length(milliseconds: int) -> timedelta:
    return timedelta(milliseconds=milliseconds)
