"""Defines the template filters that format numbers, times and messages. Times are shown in the reader's zone."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from allot_api.console.framework.command_links import link_commands
from allot_api.console.framework.commands import as_typed
from allot_core.api.units import MINUTE, SECOND, count
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.units import format_duration, from_datetime, readable_size, to_datetime
from allot_protocol.views.jobs import WAITS

_IN_A_MESSAGE = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC|`([^`]+)`|\b([Jj]ob) (\d+)\b")

Time = datetime | int


def figure(value: float | None, digits: int = 1) -> str:
    """Formats a number. Large ones lose their decimals, and small ones keep two significant digits."""
    if value is None:
        return "\N{EN DASH}"
    if 0 < abs(value) < 10**-digits:
        return f"{value:.2g}" if digits else "<1"
    text = f"{value:,.{0 if abs(value) >= 100 else digits}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def signed(value: float) -> str:
    return f"+{figure(value)}" if value > 0 else f"\N{MINUS SIGN}{figure(-value)}" if value else "0"


def exact(value: float | None) -> str:
    return "" if value is None else f"{value:.12g}"


def length(seconds: float | timedelta | None) -> str:
    """Formats a duration in one unit, or in two while the smaller one matters."""
    if seconds is None:
        return "\N{EN DASH}"
    whole = max(0, round(seconds.total_seconds() if isinstance(seconds, timedelta) else seconds))
    for unit, size, smaller, part in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= size:
            rest = whole % size // part if whole < 10 * size else 0
            return f"{whole // size}{unit}" + (f"\N{NO-BREAK SPACE}{rest}{smaller}" if rest else "")
    return f"{whole}s"


def _local(context: Context, time: Time) -> datetime:
    return (to_datetime(time) if isinstance(time, int) else time).astimezone(context["zone"])


@pass_context
def clock(context: Context, time: Time, *, precise: bool = False) -> str:
    local, today = _local(context, time), _local(context, context["now"])
    day = "" if local.date() == today.date() else f"{local:%a} {local.day} {local:%b} "
    year = "" if local.year == today.year else f"{local.year} "
    return f"{day}{year}{local:%H:%M:%S}" if precise else f"{day}{year}{local:%H:%M}"


@pass_context
def when(context: Context, time: Time | None, *, precise: bool = False) -> Markup:
    if time is None:
        return Markup("\N{EN DASH}")
    local = _local(context, time)
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        local.isoformat(timespec="seconds"), f"{local:%Y-%m-%d %H:%M:%S %Z}", clock(context, time, precise=precise)
    )


@pass_context
def deadline(context: Context, time: Time) -> Markup:
    """Formats a time rounded up, so that a promised time is never shown earlier than it is."""
    moment = time if isinstance(time, int) else from_datetime(time)
    unit = SECOND if moment - context["now"] < 10 * MINUTE else MINUTE
    return when(context, -(-moment // unit) * unit, precise=unit == SECOND)


@pass_context
def from_now(context: Context, time: Time) -> str:
    seconds = ((time if isinstance(time, int) else from_datetime(time)) - context["now"]) / 1000
    return f"in {length(seconds)}" if seconds > 0 else f"{length(-seconds)} ago"


@pass_context
def message(context: Context, text: str | None) -> Markup:
    """Marks up a message with local times, links to the jobs that it names, and pages in place of commands."""
    reader = context.get("me")
    return link_commands(text or "", reader.name if reader else "", partial(_marked_up, context))


def _marked_up(context: Context, text: str) -> Markup:
    parts, end = [], 0
    for found in _IN_A_MESSAGE.finditer(text):
        time, code, word, job = found.groups()
        parts.append(escape(text[end : found.start()]))
        if code:
            parts.append(Markup("<code>{}</code>").format(code))
        elif job:
            parts.append(Markup('<a href="/jobs/{1}">{0} {1}</a>').format(word, job))
        else:
            parts.append(_time_in_a_message(context, time) or escape(found[0]))
        end = found.end()
    return Markup().join([*parts, text[end:]])


def _time_in_a_message(context: Context, written: str) -> Markup | None:
    try:
        time = datetime.fromisoformat(written).replace(tzinfo=UTC)
        return when(context, time, precise=True) + f" {_local(context, time):%Z}"
    except (ValueError, OverflowError):
        return None


FILTERS: dict[str, Callable[..., Any]] = {
    "clock": clock,
    "command": lambda job: as_typed(job.command or [], in_image=bool(job.image)),
    "count": count,
    "deadline": deadline,
    "duration": format_duration,
    "exact": exact,
    "figure": figure,
    "from_now": from_now,
    "length_of_time": length,
    "message": message,
    "millis": from_datetime,
    "node_range": fold,
    "paired": lambda choices, prefix="": [(choice, f"{prefix}{choice}") for choice in choices],
    "signed": signed,
    "size": readable_size,
    "wait_reason": lambda reason: WAITS.get(reason, reason),
    "when": when,
}
