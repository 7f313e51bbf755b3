"""Defines the search space: which settings are tuned, and the values that each may take."""

import dataclasses
from collections.abc import Sequence
from datetime import timedelta

from pydantic import ValidationError

from allot_core.api.model import Millis, Policy
from allot_core.api.units import DAY, HOUR, MINUTE, SECOND, formatting
from allot_protocol.base.fields import FROM_FILE, did_you_mean, fold
from allot_protocol.base.problems import faults
from allot_protocol.base.units import millis, parse_duration
from allot_protocol.files.text_files import FileError
from allot_protocol.settings.site import PolicySettings, SiteSettings

Value = int | float | str
"""A setting's value has the form in which site.yaml writes it."""
Settings = dict[str, Value]
Space = dict[str, list[Value]]

DEFAULT_SPACE = {
    "margin": "0,0.02,0.05,0.1,0.2,0.3,0.5",
    "shortfall": "0,0.25,0.5,0.75,1",
    "shortfall_gpus": "0,4,8,16,32",
    "truce": "0,5m,15m,30m,1h,2h",
    "notice": "0,15m,30m,1h,2h,4h",
    "gang_ratio": "1,2,3,5,10,1000",
    "gang_notice": "30m,1h,2h,4h,8h",
    "promises_per_leaf": "1,2,3,4",
}
"""These are searched by default, and decide who is preempted and when.

None changes a protection, a share, or what counts as fair.
"""

_TYPES = {field.name: field.type for field in dataclasses.fields(Policy)}
_MAKE_JOBS_CHARGED = ("default_min_runtime", "max_min_runtime")
_STEPS = 8


def space_of(site: SiteSettings, varied: Sequence[str], overrides: Sequence[str]) -> Space:
    """Builds the search space from arguments like `policy.margin`, `policy.margin=0,0.1` or `policy.truce=5m..1h`."""
    pinned = {_name_in(override) for override in overrides}
    if not (varied := varied or [name for name in DEFAULT_SPACE if name not in pinned]):
        raise FileError("--set fixes every setting that would be searched. Name one to search with --vary.")
    space: Space = {}
    for written in varied:
        if (name := _name_in(written)) in space:
            raise _refusal(written, f"{name} is varied twice", "Keep one.")
        space[name] = _choices(site, name, written)
    if all(values == [own_value(site, name)] for name, values in space.items()):
        raise FileError("--vary leaves only the scenario's own settings to try. Give another value, or a range.")
    return dict(sorted(space.items(), key=lambda entry: list(_TYPES).index(entry[0])))


def own_value(site: SiteSettings, name: str) -> Value:
    value: int | float = getattr(site.core_policy(), name)
    return _checked(name, formatting.duration(int(value)) if _TYPES[name] == Millis else value, name)


def size_of(value: Value) -> float:
    return millis(parse_duration(value)) if isinstance(value, str) else value


def _name_in(written: str) -> str:
    return fold(written.partition("=")[0]).removeprefix("policy.")


def _choices(site: SiteSettings, name: str, written: str) -> list[Value]:
    if name.startswith("simulation."):
        raise _refusal(written, "that describes the world, and is no part of the policy", "Fix it with --set.")
    if _TYPES.get(name) not in (int, float, Millis):
        remedy = f"{did_you_mean(name, _TYPES)}The usual ones are {', '.join(DEFAULT_SPACE)}."
        raise _refusal(written, f"the policy has no number or duration named {name[:80]!r}", remedy)
    own, (_, equals, given) = own_value(site, name), written.partition("=")
    if not equals and name not in DEFAULT_SPACE:
        raise _refusal(written, "it has no usual values", f"Give some, as in policy.{name}=LOW..HIGH; it is {own} now.")
    low, dots, high = given.partition("..")
    if dots:
        values = _between(name, _checked(name, low, written), _checked(name, high, written), written)
        values += [own] if size_of(values[0]) <= size_of(own) <= size_of(values[-1]) else []
    else:
        values = [_checked(name, each, written) for each in (given if equals else DEFAULT_SPACE[name]).split(",")]
        values += [] if equals else [own]
    if name in _MAKE_JOBS_CHARGED and not all(map(size_of, values)):
        raise _refusal(written, "at 0 jobs are free, and drop out of the figures", "Give values above 0.")
    return sorted(set(values), key=size_of)


def _between(name: str, low: Value, high: Value, written: str) -> list[Value]:
    """Returns both ends of a range, and round values between them."""
    first, last = size_of(low), size_of(high)
    if first > last:
        raise _refusal(written, "the range runs backwards", f"Write {high}..{low}.")
    parts = [step / _STEPS for step in range(1, _STEPS)]
    is_wide = 0 < 10 * first <= last
    inner = (_round(name, first * (last / first) ** p if is_wide else first + (last - first) * p) for p in parts)
    return [low, *(_checked(name, value, written) for value in inner if first < size_of(value) < last), high]


def _round(name: str, size: float) -> Value:
    if _TYPES[name] == Millis:
        unit = next((unit for unit in (DAY, HOUR, MINUTE, SECOND) if size >= 4 * unit), 1)
        return formatting.duration(round(float(f"{size / unit:.2g}")) * unit)
    return round(size) if _TYPES[name] is int else float(f"{size:.2g}")


def _checked(name: str, value: Value, written: str) -> Value:
    """Validates a value, and returns it in a canonical spelling so that equal values compare equal."""
    if not (text := str(value).strip()):
        raise _refusal(written, "a value is missing", f"Write it like policy.{name}=LOW..HIGH, or list values: A,B,C.")
    try:
        known: timedelta | float = getattr(PolicySettings.model_validate({name: text}, context=FROM_FILE), name)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise _refusal(written, fault.cause, fault.remedy) from None
    if isinstance(known, timedelta):
        return formatting.duration(millis(known))
    return int(known) if known == int(known) else known


def _refusal(written: str, cause: str, remedy: str) -> FileError:
    return FileError(f"--vary {repr(written[:200])[1:-1]}: {cause}. {remedy}")
