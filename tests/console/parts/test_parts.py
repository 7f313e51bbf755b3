import threading
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from allot_api.console.framework.background_cache import BackgroundCache
from allot_api.console.framework.forms import Form
from allot_api.console.parts import log_tail
from allot_api.console.parts.charts import TimeAxis
from allot_api.infra import browser
from allot_api.storage.log_store import LogStore
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_store.blobs.stores import FolderStore
from tests.harness import wait_for


@pytest.mark.parametrize(
    ("typed", "number"), [("12,5", 12.5), (" 12.5 ", 12.5), (",5", 0.5), ("0,125", 0.125), ("1 000", 1000), ("", None)]
)
def test_numbers_are_read_as_people_type_them(typed, number):
    assert Form([("n", typed)]).number("n") == number


@pytest.mark.parametrize("typed", ["12,500", "1,2,3", "nan", "inf", "1_0", "1e999", "12%"])
def test_other_numbers_are_refused(typed):
    with pytest.raises(ProblemError, match=r"could be|not a number"):
        Form([("n", typed)]).number("n")


@pytest.mark.parametrize("target", ["//host", "/\\host", "https://host", "/\t/host", "host"])
def test_signing_in_leads_to_no_other_site(target):
    assert browser.local_path(target) == "/"


def test_days_are_marked_at_local_midnight_across_a_change_of_the_clocks():
    zone = ZoneInfo("Europe/Berlin")
    axis = TimeAxis(*(from_datetime(datetime(2026, 10, day, 12, tzinfo=zone)) for day in (22, 28)), zone)
    assert [tick.label for tick in axis.ticks] == ["Fri 23", "Sat 24", "Sun 25", "Mon 26", "Tue 27", "Wed 28"]
    assert axis.ticks[3].at == axis.at(from_datetime(datetime(2026, 10, 26, tzinfo=zone)))


def test_a_log_is_shown_as_a_terminal_would_and_searched_beyond_its_tail(tmp_path):
    logs, replica = LogStore(FolderStore(tmp_path)), ("1", 1, 0)
    lines = ["İ first <Loss>", *(f"step {n}" for n in range(50_000)), "10%\r50%\r\x1b[32m100%\x1b[0m\r", "loss & end"]
    logs.append(replica, 0, "\n".join(lines).encode() + b"\xff")
    tail = log_tail.excerpt(logs, replica, "")
    assert (tail.lines[-3:], tail.is_whole) == (["step 49999", "100%", "loss &amp; end\ufffd"], False)
    found = log_tail.excerpt(logs, replica, "LOSS")
    assert found == (["İ first &lt;<mark>Loss</mark>&gt;", "<mark>loss</mark> &amp; end\ufffd"], False, True)
    assert log_tail.excerpt(logs, ("2", 1, 0), "").lines == []


def test_a_slow_figure_holds_up_no_page_and_is_worked_out_once():
    recent, may_finish, calls = BackgroundCache(), threading.Event(), []

    def work_out():
        calls.append(None)
        may_finish.wait()
        return "figure"

    assert [recent.get("key", work_out, time.monotonic()) for _ in range(3)] == [None] * 3
    wait_for(lambda: calls)
    assert len(calls) == 1
    may_finish.set()
    assert wait_for(lambda: recent.get("key", work_out, time.monotonic())) == "figure"


def test_figures_in_turn_hold_up_only_each_other():
    recent, may_finish, calls = BackgroundCache(), threading.Event(), []

    def in_turn():
        return [recent.get(n, lambda: calls.append(0) or may_finish.wait(), 0, in_turn=True) for n in range(5)]

    try:
        assert in_turn() == [None] * 5
        assert wait_for(lambda: calls and recent.get("other", lambda: "figure", 0)) == "figure"
        assert len(calls) == 1
    finally:
        may_finish.set()
    wait_for(lambda: all(in_turn()))
