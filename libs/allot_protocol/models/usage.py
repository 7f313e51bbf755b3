"""Questions to the ledger, and its answers."""

from datetime import date, datetime
from typing import Literal

from pydantic import ConfigDict, Field

from allot_protocol.base.fields import Answer, BudgetPath, Input, Name
from allot_protocol.base.paging import Page
from allot_protocol.base.spreadsheets import as_csv

Dimension = Literal["month", "day", "cluster", "budget", "person"]
EARLIEST_DAY = date(2000, 1, 1)
FOOTPRINT = {"cost": "Cost", "energy_kwh": "Energy (kWh)", "co2_kg": "CO2 (kg)"}


class UsageQuery(Input):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"since": "2026-11-01", "until": "2026-11-30", "by": ["budget", "day"]}]}
    )

    since: date | None = Field(None, ge=EARLIEST_DAY, le=date(2999, 1, 1))
    """The first day, in UTC. By default six days before `until`, or by month, the first of twelve months."""
    until: date | None = Field(None, ge=EARLIEST_DAY, le=date(2999, 1, 1))
    """The last day, in UTC. Today by default."""
    by: list[Dimension] = ["budget"]
    budget: BudgetPath | None = None
    """Only this budget and those below it, archived or not."""
    person: Name | None = None
    cluster: Name | None = None
    totals: bool = False
    """Also add up each parent budget, and all rows."""


class UsageRow(Answer):
    """Entitled, owed and delivered time belong to budgets, so they are null in a row about a person."""

    month: str | None = None
    """As in 2026-11."""
    day: date | None = None
    cluster: str | None = None
    budget: str | None = None
    person: str | None = None
    """Null in an answer by person stands for booked GPUs that no charged job used."""
    used_gpu_seconds: float
    """Charged time."""
    free_gpu_seconds: float
    """Time that free jobs held. It belongs to no budget."""
    entitled_gpu_seconds: float | None
    owed_gpu_seconds: float | None
    """The smaller of entitlement and charged demand, summed over time."""
    delivered_gpu_seconds: float | None
    """Charged time, counted for each leaf only up to what it was owed."""
    idle_gpu_seconds: float = 0
    """Of the charged and free time, that in which a GPU reported no work."""
    cost: float | None = None
    """Of the charged and free time, in the currency of the clusters' `price`. Null if none of its clusters has one."""
    energy_kwh: float | None = None
    co2_kg: float | None = None
    estimated: list[str] = []
    """Those of the three that are estimates. The answer's `estimates` says why."""


class Usage(Page[UsageRow]):
    since: date
    until: date
    by: list[str]
    parents: list[UsageRow] = []
    """With `totals`, in an answer by budget: each budget that has rows below it, summed with those."""
    total: UsageRow | None = None
    """With `totals`: the sum of `items`."""
    estimates: dict[str, str] = {}
    """For each figure that is an estimate in some row, why."""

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
    id: str
    state: str
    """pending, ready or failed."""
    requested_at: datetime
    message: str | None
