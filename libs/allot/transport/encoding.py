"""Writes Python values as the path, the query and the JSON body of a request."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from allot.times import exact_time
from allot_protocol.base.units import format_duration


def segment(text: object) -> str:
    """Escape an id or a name, so that it cannot be read as more of the path."""
    return quote(str(text), safe="", errors="replace").replace(".", "%2E") or "%20"


def with_query(path: str, query: Mapping[str, object]) -> str:
    """Append the parameters that are not None. A list repeats its parameter."""
    given = {name: str(value).lower() if isinstance(value, bool) else value for name, value in not_none(query).items()}
    written = urlencode(given, doseq=True, errors="replace")
    return f"{path}?{written}" if written else path


def not_none(fields: Mapping[str, object]) -> dict[str, Any]:
    """Leave out the fields that are None, so that the site's defaults hold for them."""
    return {name: value for name, value in fields.items() if value is not None}


def as_json(value: object) -> Any:
    """Write durations, times and paths as the API reads them, also inside mappings and sequences."""
    match value:
        case str() | int() | None:  # Nearly all values, for which the checks below would be slow.
            return value
        case timedelta():
            return format_duration(value) if value >= timedelta() else str(value)
        case datetime():
            return exact_time(value).isoformat()
        case Path() | date():
            return str(value)
        case Mapping():
            return {name: as_json(entry) for name, entry in value.items()}
        case Sequence():
            return [as_json(entry) for entry in value]
    return value
