"""The estimates for a job that are learnt from the site's own history."""

from datetime import datetime

from allot_protocol.base.units import Duration, Size
from allot_protocol.views.base import View


class _Learnt(View):
    source: str
    """model, or baseline: the owner's own running figures."""
    basis: str
    """What it rests on, in words."""


class RunTime(_Learnt):
    """The estimated running time over all attempts. Eight jobs in ten should lie between `low` and `high`."""

    low: Duration
    median: Duration
    high: Duration


class PeakMemory(_Learnt):
    """The estimated peak of host memory for each replica. Eight jobs in ten should lie between `low` and `high`."""

    low: Size
    median: Size
    high: Size


class EarlyFailure(_Learnt):
    """The estimated chance that a job fails soon after it starts."""

    chance: float
    """From 0 to 1: that it fails in its first five minutes."""


class Forecast(View):
    """Every figure here is an estimate, which binds the scheduler to nothing. Null is what cannot be said."""

    job_id: str
    state: str
    """ready; little_history, of the site or of the job's owner; pending; off; or none, as for a job that has ended."""
    message: str
    made_at: datetime | None = None
    """When it last changed."""
    expected_start: datetime | None = None
    """Of a job that waits. Never later than a promised start."""
    expected_finish: datetime | None = None
    run_time: RunTime | None = None
    peak_memory: PeakMemory | None = None
    early_failure: EarlyFailure | None = None
    suggested_min_runtime: Duration | None = None
    """It would protect nine such jobs in ten to their end."""
    suggested_memory: Size | None = None
