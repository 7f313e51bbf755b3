"""The estimates for a job that are learnt from the site's own history."""

from datetime import datetime

from allot_protocol.base.units import Duration, Size
from allot_protocol.views.base import View


class _Learnt(View):
    source: str
    """Where the estimate comes from: model, or baseline for the owner's own running figures."""
    basis: str
    """What it rests on, in words."""


class RunTime(_Learnt):
    """The estimated running time over all attempts. Eight jobs in ten should lie between `low` and `high`."""

    low: Duration
    """The 10th percentile."""
    median: Duration
    """The median."""
    high: Duration
    """The 90th percentile."""


class PeakMemory(_Learnt):
    """The estimated peak of host memory for each replica. Eight jobs in ten should lie between `low` and `high`."""

    low: Size
    """The 10th percentile."""
    median: Size
    """The median."""
    high: Size
    """The 90th percentile."""


class EarlyFailure(_Learnt):
    """The estimated chance that a job fails soon after it starts."""

    chance: float
    """The chance, from 0 to 1, that it fails in its first five minutes."""


class Forecast(View):
    """The estimates for one job, which bind the scheduler to nothing. A figure that cannot be estimated is null."""

    job_id: str
    """The job's id."""
    state: str
    """One of ready, little_history (of the site or the owner), pending, off, and none (as for an ended job)."""
    message: str
    """The estimates in words, or why there are none."""
    made_at: datetime | None = None
    """When the forecast last changed."""
    expected_start: datetime | None = None
    """When a waiting job is expected to start. It is never later than a promised start."""
    expected_finish: datetime | None = None
    """When the job is expected to end."""
    run_time: RunTime | None = None
    """How long it is expected to run in all."""
    peak_memory: PeakMemory | None = None
    """How much host memory it is expected to need."""
    early_failure: EarlyFailure | None = None
    """How likely it is to fail soon after it starts."""
    suggested_min_runtime: Duration | None = None
    """A minimum runtime that would protect nine such jobs in ten to their end."""
    suggested_memory: Size | None = None
    """An amount of memory to ask for, with some headroom."""
