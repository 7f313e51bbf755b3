"""Defines queries about the GPU time that was used, and their answers."""

from datetime import date, datetime
from typing import Literal

from pydantic import ConfigDict, Field

from allot_protocol.base.fields import Answer, BudgetPath, Name
from allot_protocol.base.paging import Page, QueryInput
from allot_protocol.base.spreadsheets import as_csv

Dimension = Literal["month", "day", "cluster", "budget", "person"]
EARLIEST_DAY = date(2000, 1, 1)
FOOTPRINT = {"cost": "Cost", "energy_kwh": "Energy (kWh)", "co2_kg": "CO2 (kg)"}


class UsageQuery(QueryInput):
    """Chooses the period and the grouping of a usage report."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"since": "2026-11-01", "until": "2026-11-30", "by": ["budget", "day"]}]}
    )

    since: date | None = Field(None, ge=EARLIEST_DAY, le=date(2999, 1, 1))
    """The first day, in UTC. By default six days before `until`, or by month, the first of twelve months."""
    until: date | None = Field(None, ge=EARLIEST_DAY, le=date(2999, 1, 1))
    """The last day, in UTC. By default it is today."""
    by: list[Dimension] = ["budget"]
    """What to group the rows by."""
    budget: BudgetPath | None = None
    """Count only this budget and those below it, archived or not."""
    person: Name | None = None
    """Count only this user."""
    cluster: Name | None = None
    """Count only this cluster."""
    totals: bool = False
    """Also add up each parent budget, and all rows."""


class UsageRow(Answer):
    """One row of a usage report.

    Entitled, owed and delivered time belong to budgets, so they are null in a row about a user.
    """

    month: str | None = None
    """The month, as in 2026-11, in a report by month."""
    day: date | None = None
    """The day, in a report by day."""
    cluster: str | None = None
    """The cluster, in a report by cluster."""
    budget: str | None = None
    """The budget's path, in a report by budget."""
    person: str | None = None
    """The user, in a report by person. There, null stands for booked GPUs that no charged job used."""
    used_gpu_seconds: float
    """The time that was charged."""
    free_gpu_seconds: float
    """The time that free jobs held. It belongs to no budget."""
    entitled_gpu_seconds: float | None
    """The time that the budget's share came to."""
    owed_gpu_seconds: float | None
    """The smaller of entitlement and charged demand, summed over time."""
    delivered_gpu_seconds: float | None
    """The charged time, counted for each leaf only up to what it was owed."""
    idle_gpu_seconds: float = 0
    """The part of the charged and free time in which a GPU reported no work."""
    cost: float | None = None
    """The cost of the charged and free time, in the currency of the clusters' `price`. It is null if none has one."""
    energy_kwh: float | None = None
    """The energy of that time, where clusters give `watts_per_gpu`."""
    co2_kg: float | None = None
    """The emissions of that energy, where clusters give `carbon`."""
    estimated: list[str] = []
    """Which of cost, energy and CO2 are estimates. The answer's `estimates` says why."""


class Usage(Page[UsageRow]):
    """A usage report."""

    since: date
    """The first day, in UTC."""
    until: date
    """The last day, in UTC."""
    by: list[str]
    """What the rows are grouped by."""
    parents: list[UsageRow] = []
    """Each budget that has rows below it, summed with those, if `totals` was asked for in a report by budget."""
    total: UsageRow | None = None
    """The sum of `items`, if `totals` was asked for."""
    estimates: dict[str, str] = {}
    """The reason for each figure that is an estimate in some row."""

    @property
    def footprint(self) -> dict[str, str]:
        """The figures that some row has, with their headings."""
        return {name: said for name, said in FOOTPRINT.items() if any(getattr(r, name) is not None for r in self.items)}

    def as_csv(self) -> str:
        columns = [*self.by, *(name for name in UsageRow.model_fields if name.endswith("_seconds"))]
        columns += FOOTPRINT
        rows = ([*(getattr(row, column) for column in columns), " ".join(row.estimated)] for row in self.items)
        return as_csv([*columns, "estimated"], rows)


class Report(Answer):
    """A usage report that the worker builds in the background."""

    id: str
    """The report's id."""
    state: str
    """One of pending, ready and failed."""
    requested_at: datetime
    """When it was asked for."""
    message: str | None
    """Why it failed, if it did."""
