"""Converts a budget's rules, which are its regions, calendar and order, to and from their stored JSON."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from allot_core.api.model import Budget, Order
from allot_protocol.models.calendars import CalendarSpec

REGIONS, CALENDAR, ORDER = RULES = "regions", "calendar", "order"


def rules_of(budget: Budget) -> dict[str, Any]:
    """Returns the rules that a budget has, as JSON."""
    rules = {
        REGIONS: list(budget.regions),
        CALENDAR: budget.calendar and CalendarSpec.of(budget.calendar).model_dump(mode="json"),
        ORDER: budget.order and budget.order.value,
    }
    return {name: rule for name, rule in rules.items() if rule}


def with_rules(budget: Budget, rules: Mapping[str, Any] | None) -> Budget:
    """Returns the budget with these rules in the place of all that it had."""
    if rules is None:
        return budget
    regions, calendar, order = map(rules.get, RULES)
    return replace(
        budget,
        regions=tuple(regions or ()),
        calendar=CalendarSpec.model_validate(calendar).as_calendar() if calendar else None,
        order=Order(order) if order else None,
    )


def rule_in_words(name: str, rule: Any) -> str:
    if name == REGIONS:
        return " or ".join(rule) if rule else "any"
    if name == CALENDAR:
        return f"({CalendarSpec.model_validate(rule)})" if rule else "none"
    return str(rule or "inherited")
