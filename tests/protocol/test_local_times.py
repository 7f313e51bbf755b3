"""Every place where a time is typed, on the nights when the clocks change."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from allot import AllotError, Client
from allot.cli.common.options import moment
from allot.transport.encoding import as_json
from allot_api.console.framework.forms import Form
from allot_core.base.policy import HOUR
from allot_protocol.base.local_times import instants, with_offset
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime, to_datetime
from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_yaml
from allot_protocol.jobs.spec_forms import JobFile
from allot_protocol.models.calendars import CalendarSpec
from allot_sim.slurm.sacct import Clock, read_sacct

NEW_YORK = ZoneInfo("America/New_York")
PLACES = {
    "flag": moment,
    "flag with --zone": lambda text: moment(text, NEW_YORK),
    "job file": lambda text: read_yaml(f"command: [a]\nnot_before: {text}".encode(), JobFile, "job.yaml").not_before,
    "client": lambda text: datetime.fromisoformat(as_json(datetime.fromisoformat(text))),
    "form": lambda text: Form([("until", text)]).moment("until", NEW_YORK),
    "job form": lambda text: datetime.fromisoformat(Form([("deadline", text)]).when("deadline", NEW_YORK)),
}


@pytest.fixture(autouse=True)
def _in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", NEW_YORK.key)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("2027-03-14T02:30", "2027-03-14 02:30 does not exist"),
        ("2027-11-07T01:30", "2027-11-07T01:30-04:00 for the first or 2027-11-07T01:30-05:00 for the second"),
        ("9999-12-31T23:59", "year 9999 is out of range"),
    ],
)
def test_a_time_that_is_not_one_moment_is_refused(place, typed, words):
    with pytest.raises((AllotError, FileError, ProblemError), match=words):
        PLACES[place](typed)


@pytest.mark.parametrize("place", PLACES)
def test_the_times_around_a_change_are_exact_and_so_are_the_spans_between_them(place):
    typed = ["2027-03-14T01:59", "2027-03-14T03:00", "2027-11-07T00:59", "2027-11-07T01:30-05:00", "2027-11-07T02:00"]
    times = [*map(PLACES[place], typed)]
    assert [f"{each.astimezone(UTC):%H:%M}" for each in times] == ["06:59", "07:00", "04:59", "06:30", "07:00"]
    assert times[1] - times[0] == timedelta(minutes=1)


def test_the_client_sends_no_job_with_a_skipped_time(member):
    with (
        Client(member.env["ALLOT_URL"], member.token) as client,
        pytest.raises(AllotError, match="02:30 does not exist"),
    ):
        client.submit(["true"], not_before=datetime.fromisoformat("2027-03-14T02:30"))


@pytest.mark.parametrize(
    ("day", "hours", "in_utc"),
    [("2027-03-14", "2:30-9", ["07:30", "13:00"]), ("2027-11-07", "0:30-1:30", ["04:30", "06:30"])],
)
def test_a_budgets_office_hours_neither_open_nor_close_early(day, hours, in_utc):
    written = f"{{zone: {NEW_YORK.key}, hours: {hours}, weekend: []}}"
    calendar, midnight = read_yaml(written.encode(), CalendarSpec, "budgets.yaml").as_calendar(), f"{day}T00:00Z"
    since = from_datetime(datetime.fromisoformat(midnight))
    (span,) = calendar.office_hours(since, since + 20 * HOUR)
    assert [f"{to_datetime(each):%H:%M}" for each in span] == in_utc


def test_pythons_fold_chooses_the_second_time():
    assert with_offset(datetime.fromisoformat("2027-11-07T01:30").replace(fold=1)).isoformat().endswith("-05:00")


@pytest.mark.parametrize(
    ("zone", "wall", "count"),
    [
        ("Australia/Lord_Howe", "2027-04-04T01:45", 2),
        ("Australia/Lord_Howe", "2027-10-03T02:15", 0),
        ("Australia/Lord_Howe", "2027-10-03T02:30", 1),
        ("Europe/Dublin", "2027-10-31T01:30", 2),
        ("Pacific/Apia", "2011-12-30T12:00", 0),
    ],
)
def test_changes_of_other_sizes_are_found(zone, wall, count):
    assert len(instants(datetime.fromisoformat(wall), ZoneInfo(zone))) == count


def test_slurms_local_times_keep_their_order_and_length_through_both_changes(tmp_path):
    rows = [
        ("03-14T01:50", "03-14T01:55", "03-14T03:05", ""),
        ("11-07T01:40", "11-07T01:50", "11-07T01:10", "1200"),
        ("11-07T01:50", "11-07T01:10", "11-07T02:10", "3600"),
        ("03-14T02:30", "03-14T02:30", "03-14T04:00", ""),
    ]
    lines = [f"1|u|a|2027-{submit}|2027-{start}|2027-{end}|{took}|gres/gpu=1" for submit, start, end, took in rows]
    (path := tmp_path / "jobs").write_text(
        "\n".join(["JobID|User|Account|Submit|Start|End|ElapsedRaw|AllocTRES", *lines])
    )
    *runs, skipped = read_sacct(path, Clock())
    assert [(f"{to_datetime(r.submit):%H:%M} {to_datetime(r.start):%H:%M}", r.elapsed // 60_000) for r in runs] == [
        ("06:50 06:55", 10),
        ("05:40 05:50", 20),
        ("05:50 06:10", 60),
    ]
    assert (skipped.line, "--zone" in skipped.why) == (5, True)
    assert [*read_sacct(path, Clock(zone=UTC))][-1].elapsed == 90 * 60_000
