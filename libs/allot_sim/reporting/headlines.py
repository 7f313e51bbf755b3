"""Names and formats the metrics that people are shown. The first five open a report."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from allot_sim.reporting.metrics import ALL_CHARGED


class Headline(NamedTuple):
    """Reads one metric from a summary, and formats it for a table."""

    name: str
    meaning: str
    read: Callable[[dict[str, Any]], float | None]
    format: Callable[[float], str]

    def shown(self, summary: dict[str, Any]) -> str:
        return "-" if (value := self.read(summary)) is None else self.format(value)


def percent(part: float) -> str:
    return f"{part:.1%}"


def length(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def _wait(group: str, figure: str) -> Callable[[dict[str, Any]], float | None]:
    return lambda summary: summary["wait_s"].get(group, {}).get(figure)


def _of(section: str, figure: str) -> Callable[[dict[str, Any]], float | None]:
    return lambda summary: summary.get(section, {}).get(figure)


def headlines_of(summaries: Iterable[dict[str, Any]]) -> list[Headline]:
    """Returns the usual headlines, and those of faults, maintenance, deadlines and so on if a summary has any."""
    sections = {section for summary in summaries for section in summary}
    return [*HEADLINES, *(each for section, more in _IF_THERE.items() if section in sections for each in more)]


_IF_THERE = {
    "office_hours_wait_s": [
        Headline("Office-hours wait, p90", "of jobs submitted in their own", _of("office_hours_wait_s", "p90"), length),
    ],
    "deadlines": [
        Headline("Deadlines missed", "that a job could have met", _of("deadlines", "feasible_missed"), "{:,}".format),
    ],
    "footprint": [
        Headline("Cost", "an estimate", _of("footprint", "cost"), "{:,.0f}".format),
        Headline("CO2, kg", "an estimate", _of("footprint", "co2_kg"), "{:,.0f}".format),
        Headline("CO2 of flexible work, kg", "an estimate", _of("footprint", "flexible_co2_kg"), "{:,.0f}".format),
    ],
    "residency": [
        Headline(
            "Breaches of residency", "attempts outside their regions", _of("residency", "breaches"), "{:,}".format
        ),
    ],
    "repairs": [
        Headline("Faults", "of nodes", _of("repairs", "faults"), "{:,}".format),
        Headline("Needed a person", "to mend a node, or to empty it", _of("repairs", "needed_a_person"), "{:,}".format),
        Headline("Time to repair", "mean, from the fault on", _of("repairs", "mean_repair_s"), length),
        Headline("GPU-hours lost", "idle or undone by faults", _of("repairs", "gpu_hours_lost"), "{:,.0f}".format),
    ],
    "maintenance": [
        Headline("Idle before maintenance", "of its GPUs, over 8 hours", _of("maintenance", "idle_before"), percent),
        Headline("Late for maintenance", "nodes that were not empty", _of("maintenance", "late_nodes"), "{:,}".format),
    ],
}
HEADLINES = [
    Headline("Goodput", "GPU time that made progress", lambda s: s["goodput"], percent),
    Headline("Delivered", "of the GPU time that budgets were owed", lambda s: s["delivered"], percent),
    Headline("Worst budget", "the least that any one was delivered", lambda s: s["delivered_worst"], percent),
    Headline("Median wait", "until a charged job first starts", _wait(ALL_CHARGED, "p50"), length),
    Headline("Mean delay", "a charged job's time without progress", _wait(ALL_CHARGED, "mean_delay"), length),
    Headline("Occupancy", "GPU time held, of that not in repair", lambda s: s["occupancy"], percent),
    Headline("Delivered, weekly", "with each week settled apart", lambda s: s["delivered_weekly"], percent),
    Headline("Debug wait, p90", "until a debug job starts", _wait("debug", "p90"), length),
    Headline("Preemptions", "of charged attempts", lambda s: s["charged_preemptions"], "{:,}".format),
    Headline("Gangs promised", "of those that waited an hour, told a start", lambda s: s["gangs_promised"], percent),
    Headline(
        "Longest drain", "until a node was empty", lambda s: s["longest_drain_s"] if s["drains"] else None, length
    ),
    Headline("Never started", "charged jobs that fit", _wait(ALL_CHARGED, "never_started"), "{:,}".format),
    Headline("Never fit", "jobs larger than any cluster", lambda s: s["never_fit"], "{:,}".format),
    Headline("Demand", "GPUs queued or running, over capacity", lambda s: s["demand"], "{:.2f}x".format),
]
