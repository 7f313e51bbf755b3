"""Charts a replica's use of its GPUs."""

from datetime import tzinfo

from allot_api.console.parts.charts import Chart, Series, TimeAxis
from allot_protocol.base.units import from_datetime
from allot_protocol.views.jobs import GpuUse


def plots_of(use: GpuUse, zone: tzinfo) -> list[tuple[str, Chart]]:
    """Returns a title and a chart for each metric that the GPUs have reported."""
    axis = TimeAxis(from_datetime(use.samples[0].since), from_datetime(use.samples[-1].until), zone)
    plots = []
    for name, unit, values in (
        ("Utilisation", "%", [sample.utilisation for sample in use.samples]),
        ("Memory of the fullest GPU", "GiB", [sample.memory and sample.memory / 2**30 for sample in use.samples]),
    ):
        steps = zip(use.samples, values, strict=True)
        points = [(from_datetime(at), value) for sample, value in steps for at in (sample.since, sample.until)]
        if any(value is not None for value in values):
            plots.append((f"{name} over time", Chart(axis, [Series(name, "standing", points)], unit)))
    return plots
