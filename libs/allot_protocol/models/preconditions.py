"""Refuses a change if someone else has changed the same fields since its author read them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from allot_core.api.units import moment
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime


def check_expected(expected: BaseModel | None, now: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    check_unchanged(expected.model_dump(exclude_unset=True) if expected else {}, now, wanted)


def check_unchanged(seen: Mapping[str, Any], now: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Raises a 409 if a field is no longer as it was `seen`.

    One that already has the wanted value passes, so that the change may be repeated.
    """
    for name, old in seen.items():
        if now[name] not in (old, wanted.get(name, old)):
            cause = f"Someone else has changed {name} from {_in_words(old)} to {_in_words(now[name])}."
            yours = f" Yours is {_in_words(wanted[name])}." if name in wanted else ""
            remedy = "Keep theirs, or make your change again on what is there now."
            raise ProblemError(409, cause + yours, remedy, f"expected.{name}")


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else moment(from_datetime(value)) if isinstance(value, datetime) else str(value)
