"""The parsers of Slurm's notations: examples, round trips, and any text at all."""

import contextlib
import shlex
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.sbatch.directives import read_directives, read_other_directives, split_words
from allot.cli.slurm.sbatch.options import COMMAND
from allot.cli.slurm.values import arrays, dependencies, host_lists, sizes, times

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
PIECES = (
    *"0159-:,%[]@+?/._*#='\"\\ \t\n\0T",
    *("99999999999999", "2026-", "now", "pm", "gpu", "after", "B:", "ALL", "G", "\u0663", "\u00b2", "\udce9", "cpu"),
)
PARSERS = {
    *(option.read for option in COMMAND.options.values()),
    *(arrays.parse_array, dependencies.parse_dependency, host_lists.expand_hosts, times.parse_duration),
}
texts = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
flags = st.sampled_from([*(f"--{name}" for name in COMMAND.by_name), *(f"-{letter}" for letter in "lNtWmJvnx")])
directives = st.tuples(st.sampled_from(["#SBATCH ", "#PBS ", "#BSUB ", ""]), flags, st.sampled_from("= "), texts)


def test_time_limits_are_read_in_every_form_and_rounded_up_to_minutes():
    minutes = {"15": 15, "1:01": 2, "1:90:00": 150, "1-00": 1440, "0-6:00": 360, "2-0:0:1": 2881}
    assert {text: times.parse_time_limit(text) / 60 for text in minutes} == minutes
    assert {times.parse_time_limit(text) for text in ("0", "-1", "unlimited", "INFINITE")} == {None}
    assert [times.format_short_duration(each) for each in (0, 723, 3600, 90_000)] == [
        "0:00",
        "12:03",
        "1:00:00",
        "1-01:00:00",
    ]


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_times_are_local_and_mean_the_next_such_or_the_latest(in_berlin):
    now = datetime(2026, 3, 28, 13, 0, tzinfo=UTC)
    ahead = {
        "16:00": "2026-03-28T16:00:00+01:00",
        "noon": "2026-03-29T12:00:00+02:00",
        "12:30 AM": "2026-03-29T00:30:00+01:00",
        "teatime tomorrow": "2026-03-29T16:00:00+02:00",
        "now+90": "2026-03-28T14:01:30+01:00",
        "now+1 hour": "2026-03-28T15:00:00+01:00",
        "2026-11-30T17:00": "2026-11-30T17:00:00+01:00",
        "01/15": "2027-01-15T00:00:00+01:00",
        "07/04/27-9:15": "2027-07-04T09:15:00+02:00",
        "070427": "2027-07-04T00:00:00+02:00",
    }
    assert {text: times.parse_time(text, now).isoformat() for text in ahead} == ahead
    behind = {"16:00": "2026-03-27T16:00:00", "12/24": "2025-12-24T00:00:00", "now-2days": "2026-03-26T14:00:00"}
    assert {text: times.format_time(times.parse_time(text, now, past=True)) for text in behind} == behind
    for wrong in ("", "25:00", "2026-02-30", "now+1year", "soon", "2026-11-30T17:00Z"):
        with pytest.raises(ValueError, match="write it like"):
            times.parse_time(wrong, now)


def test_dependencies_are_all_or_any():
    parsed = dependencies.parse_dependency("afterok:1:2_3,4,after:5+10,singleton")
    kinds = [("afterok", "1", 0), ("afterok", "2_3", 0), ("afterok", "4", 0), ("after", "5", 10), ("singleton", "", 0)]
    assert parsed == (kinds, False)
    assert dependencies.parse_dependency("7?afternotok:8") == ([("afterany", "7", 0), ("afternotok", "8", 0)], True)
    for wrong in ("afterok:", "afterok", "afterok:1,2?3", "afterok:1+5", "before:1"):
        with pytest.raises(ValueError, match=r"write|join"):
            dependencies.parse_dependency(wrong)


@seeded
@given(
    st.integers(0, 10**8),
    st.sets(st.integers(0, 40), min_size=1)
    | st.builds(range, st.integers(0, 9), st.integers(10, 99), st.integers(1, 9)),
    st.lists(
        st.tuples(st.sampled_from(["gpu", "gpu0", "r1n", "a-"]), st.sampled_from(["", *"12389", "10"])).map("".join)
    ),
    st.lists(st.text('a #"=$é\t', max_size=5), max_size=4),
)
def test_what_is_written_is_read_back(number, indices, hosts, words):
    assert times.parse_duration(times.format_duration(number)) == number
    assert times.parse_duration(times.format_short_duration(number)) == number
    assert sizes.parse_megabytes(sizes.format_megabytes(number)) == number
    assert arrays.parse_array(arrays.format_indices(indices)).indices == sorted(indices)
    assert host_lists.expand_hosts(host_lists.fold_hosts(hosts)) == hosts
    assert split_words(f" {shlex.join(words)} # it's a comment", "") == words


@seeded
@given(st.lists(directives, max_size=4), st.lists(texts, max_size=5))
def test_any_text_is_read_or_refused_in_words(lines, values):
    script = "\n".join(map("".join, lines)).encode(errors="surrogateescape")
    for read in (read_directives, read_other_directives):
        try:
            read(script, "job.sh")
        except SlurmError as error:
            assert "job.sh, line " in str(error)  # noqa: PT017
    for value in values:
        for parser in PARSERS:
            try:
                parser(value)
            except ValueError as error:
                assert type(error) is ValueError and "int()" not in str(error), (parser, value)  # noqa: PT017, PT018


@pytest.mark.parametrize("piece", ["9", "1,", "1-9,", "n[1-9]", "[", "'", '"a', "\\", " ", "1:"])
def test_a_long_value_takes_time_in_proportion(piece):
    """A parser that backtracks, or that expands before it counts, would need minutes or gigabytes here."""
    value, before = piece * (100_000 // len(piece)), time.process_time()
    for parser in PARSERS:
        with contextlib.suppress(ValueError):
            parser(value)
    with contextlib.suppress(SlurmError):
        read_directives(f"#SBATCH -J {value}".encode(), "job.sh")
    assert time.process_time() - before < 10
