"""Prices and carbon intensities: a constant, or a value for each step of time."""

from typing import Annotated

from pydantic import Field

from allot_core.series import Series
from allot_protocol.fields import Input, Moment, Number
from allot_protocol.units import AtLeastASecond, from_datetime, millis

MOST_VALUES = 40_000

_Value = Annotated[Number, Field(ge=-1e9, le=1e9)]


class SeriesSpec(Input):
    start: Moment
    step: AtLeastASecond
    values: list[_Value] = Field(min_length=2, max_length=MOST_VALUES)


Rate = _Value | SeriesSpec


def as_series(rate: Rate | None) -> Series | None:
    if isinstance(rate, SeriesSpec):
        return Series(from_datetime(rate.start), millis(rate.step), rate.values)
    return None if rate is None else Series.constant(rate)
