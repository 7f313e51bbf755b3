from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allot_protocol.base.units import format_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (0, 0),
        ("0", 0),
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5H", 5400),
        ("2 days", 172_800),
        ("250ms", 0.25),
        ("8:00:00", 28_800),
        ("2-01:00:00", 176_400),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (30, "no unit"),
        ("1.5", "no unit"),
        ("8:00", "hours or minutes"),
        ("1h30", "not a duration"),
        ("-5m", "not a duration"),
        ("1,5h", "not a duration"),
        ("3 months", "not a duration"),
        ("", "not a duration"),
        (False, "not a duration"),
        ("0.0001s", "less than a millisecond"),
        ("9999w", "ten years"),
    ],
)
def test_what_is_no_duration(written, words):
    with pytest.raises(ValueError, match=words):
        parse_duration(written)


@pytest.mark.parametrize("written", ["1.5G", "1.5gb", "1536 MiB", "1536Mi", "1610612736B"])
def test_sizes(written):
    assert (parse_size(written), str(parse_size(written))) == (3 * 2**29, "1536MiB")


@pytest.mark.parametrize("written", [64, "64", "0G", "G", "64X", "-1G", "9999P"])
def test_what_is_no_size(written):
    with pytest.raises(ValueError, match="size|unit"):  # noqa: RUF043
        parse_size(written)


@settings(derandomize=True)
@given(st.integers(0, 10**11))
def test_a_duration_reads_back_as_it_was_written(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert parse_duration(format_duration(duration)) == duration
