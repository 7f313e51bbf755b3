"""Charts an ensemble's busy cores."""

from datetime import tzinfo

from allot_api.console.parts.charts import Chart, Series, TimeAxis
from allot_api.routes.jobs.progress import ReportedProgress
from allot_core.api.units import DAY, SECOND
from allot_protocol.base.units import from_datetime

_LONGEST = 3650 * DAY


def plot_of_busy_cores(progress: ReportedProgress, zone: tzinfo) -> Chart | None:
    if not (busy := progress.busy_cores):
        return None
    end, length = from_datetime(progress.reported_at), min(_LONGEST, max(SECOND, round(progress.seconds * SECOND)))
    edges = [end - length + length * index // len(busy) for index in range(len(busy) + 1)]
    steps = [(edges[index + side], round(cores, 2)) for index, cores in enumerate(busy) for side in (0, 1)]
    everything = [(edges[0], progress.cores), (end, progress.cores)]
    series = [Series("Busy", "used", steps, is_area=True), Series("All its cores", "entitled", everything)]
    return Chart(TimeAxis(edges[0], end, zone), series, "cores")
