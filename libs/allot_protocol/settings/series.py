"""Defines prices and carbon intensities, each of which is a constant or has a value for each step of time."""

import hashlib
import json
import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationInfo, WrapValidator, field_validator

from allot_core.api.model import Series
from allot_protocol.base.fields import FROM_FILE, Input, Moment, Number, about_field, fold
from allot_protocol.base.units import AtLeastASecond, from_datetime, millis, to_datetime
from allot_protocol.files.text_files import FileError
from allot_protocol.settings.series_files import LARGEST_VALUE, MOST_VALUES, SeriesFile, read_series

_MOST_SHOWN = 48
_IN_RANGE = Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE, allow_inf_nan=False)
_Constant = Annotated[Number, _IN_RANGE]
_CONSTANT: TypeAdapter[float] = TypeAdapter(_Constant)
_SUMMARY = re.compile(r"[0-9,]+ values .* (checksum [0-9a-f]+)")


class SeriesSpec(Input):
    """A value that changes in even steps of time."""

    start: Moment
    """When the first step begins."""
    step: AtLeastASecond
    """The length of each step."""
    # Not `Number`, whose check in Python would slow every reading of the settings.
    values: list[Annotated[float, _IN_RANGE]] = Field(min_length=2, max_length=MOST_VALUES)
    """The value during each step."""

    @field_validator("values", mode="before")
    @classmethod
    def _are_numbers(cls, values: object, info: ValidationInfo) -> object:
        if isinstance(values, list) and bool in set(map(type, values)):
            raise ValueError("one is true or false: give numbers")
        if not (isinstance(values, str) and (summary := _SUMMARY.fullmatch(values))):
            return values
        for known in (info.context or {}).get("stored_series", list)():
            if _summary(known.values).endswith(summary[1]):
                return known.values
        remedy = "Name the CSV file instead, or take the values from `allot site --json` of the site that has them."
        raise about_field((), "this summary stands for values that are not at hand", remedy)


def _read_rate(written: object, _: object, info: ValidationInfo) -> "float | SeriesSpec":
    if isinstance(written, str) and re.search(r"\.[a-zA-Z]{3,4}$|/[^/]*\.", written):
        written = {"file": written}
    if isinstance(written, dict) and "file" in map(fold, written):
        return _from_file(written, info)
    if isinstance(written, dict | SeriesSpec):
        return SeriesSpec.model_validate(written, context=info.context)
    return _CONSTANT.validate_python(written)


def _from_file(written: dict[str, object], info: ValidationInfo) -> SeriesSpec:
    """Reads a series from a file.

    Only the reader of a YAML file gives a folder, so a server opens no path that was sent to it.
    """
    if (folder := (info.context or {}).get("folder")) is None:
        remedy = "Send a number, or `start`, `step` and `values`. `allot site apply` does that for you."
        raise about_field((), "a file can be named only in a site file", remedy)
    source = SeriesFile.model_validate(written, context=FROM_FILE)
    try:
        start, step, values = read_series(folder, source, info.field_name or "")
    except FileError as error:
        cause, _, remedy = str(error).rpartition(". ")
        raise about_field((), cause, remedy) from None
    return SeriesSpec(start=to_datetime(start), step=timedelta(milliseconds=step), values=values)


Rate = Annotated[_Constant | SeriesSpec, WrapValidator(_read_rate)]


def as_series(rate: Rate | None) -> Series | None:
    if isinstance(rate, SeriesSpec):
        return Series(from_datetime(rate.start), millis(rate.step), rate.values)
    return None if rate is None else Series.constant(rate)


def shortened(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns written settings for people to read, with a summary in the place of each long series."""

    def short(value: Any) -> Any:
        is_long = isinstance(value, dict) and isinstance(value.get("values"), list) and value["values"][_MOST_SHOWN:]
        return value | {"values": _summary(value["values"])} if is_long else value

    return settings | {"clusters": [{key: short(value) for key, value in c.items()} for c in settings["clusters"]]}


def _summary(values: Iterable[float]) -> str:
    numbers = [*map(float, values)]
    checksum = hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:12]
    spread = f"from {min(numbers):g} to {max(numbers):g}, mean {sum(numbers) / len(numbers):.4g}"
    return f"{len(numbers):,} values {spread}, checksum {checksum}"
