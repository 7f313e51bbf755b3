"""Computes the cost, energy and CO2 of GPU time, and says why they are estimates. The ledger stores millionths."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from allot_core.api.model import Charge, ClusterInfo
from allot_core.api.units import listed
from allot_protocol.settings.clusters import ClusterSpec

COST, ENERGY, CO2 = "cost", "energy_kwh", "co2_kg"

_MILLION, _LARGEST = 10**6, 2**62
_RATES = {COST: "price", ENERGY: "watts_per_gpu", CO2: "carbon"}
_UNCOVERED = {COST: "time_beyond_price", CO2: "time_beyond_carbon"}
"""These resources count the GPU time of charges that lay partly outside a price or carbon series."""
_NEVER_MEASURED = {
    ENERGY: "It is the time that GPUs were held times `watts_per_gpu`, and is not metered.",
    CO2: "It is that energy times `carbon`.",
}


def footprint_of(info: ClusterInfo, charges: Iterable[Charge], start: int, end: int) -> dict[str, int]:
    """Returns the footprint of the charges in a period, by resource.

    Booked GPUs that were not used have no owner: they cost money, but draw no power.
    """
    if info.price is None and info.watts is None:
        return {}
    sums, uncovered = defaultdict[str, float](float), Counter[str]()
    for charge in charges:
        if not (held := charge.within(start, end)):
            continue
        since, until = max(charge.since, start), end if charge.until is None else min(charge.until, end)
        figures = zip(_RATES, info.footprint(charge.rate, since, until), (info.price, None, info.carbon), strict=True)
        for name, figure, series in figures:
            if figure is not None:
                counts = bool(charge.owner) or name == COST
                sums[name] += figure * counts
                if counts and series and not series.covers(since, until):
                    uncovered[_UNCOVERED[name]] += held
    return {name: max(-_LARGEST, min(round(sum_ * _MILLION), _LARGEST)) for name, sum_ in sums.items()} | uncovered


class FootprintTotals:
    """Adds up the footprints for the rows of one usage answer, and collects the reasons why they are estimates."""

    def __init__(self, clusters: Sequence[ClusterSpec]) -> None:
        self._rated = {n: {c.name for c in clusters if getattr(c, rate) is not None} for n, rate in _RATES.items()}
        self._estimated = set[str]()
        self._uncovered, self._left_out = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)

    def add_row(self, entries: Iterable[tuple[str, int, Mapping[str, int]]]) -> dict[str, Any]:
        """Returns the footprint fields of a `UsageRow`.

        Each entry is a cluster, the GPU time held there, and its footprint.
        """
        clusters, held = set(), []
        for cluster, time, footprint in entries:
            clusters.add(cluster)
            held += [(cluster, footprint)] if time else []
        row: dict[str, Any] = {"estimated": []}
        for name in _RATES:
            if not (amounts := [footprint[name] for _, footprint in held if name in footprint]):
                row[name] = None if held or clusters.isdisjoint(self._rated[name]) else 0
                continue
            row[name] = sum(amounts) / _MILLION
            uncovered = {cluster for cluster, footprint in held if _UNCOVERED.get(name) in footprint}
            left_out = {cluster for cluster, footprint in held if name not in footprint}
            if uncovered or left_out or name in _NEVER_MEASURED:
                row["estimated"].append(name)
                self._estimated.add(name)
                self._uncovered[name] |= uncovered
                self._left_out[name] |= left_out
        return row

    def estimates(self) -> dict[str, str]:
        return {name: " ".join(self._reasons(name)) for name in _RATES if name in self._estimated}

    def _reasons(self, name: str) -> Iterable[str]:
        if name in _NEVER_MEASURED:
            yield _NEVER_MEASURED[name]
        if clusters := listed(sorted(self._uncovered[name])):
            yield f"The `{_RATES[name]}` of {clusters} does not cover all the time, so its nearest day was repeated."
        if clusters := listed(sorted(self._left_out[name])):
            yield f"It leaves out time on {clusters} for which there was no `{_RATES[name]}`."
