"""Calendars, deadlines, flexible work, and leaves that serve the shortest first."""

from datetime import UTC, date, datetime

import pytest

from allot_core.base.geography import Aim, Geography
from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.fairshare.calendar_shifts import Week
from allot_core.lifecycle import node_lifecycle, requests
from allot_core.model.budgets import Budget, BudgetTree, Order
from allot_protocol.base.units import from_datetime, to_datetime
from allot_protocol.models.calendars import CalendarSpec
from tests.core.lab import START, Lab, hardware


def calendar(zone, **terms):
    return CalendarSpec(zone=zone, **terms).as_calendar()


def utc(*parts):
    return from_datetime(datetime(*parts, tzinfo=UTC))


def shown(hours):
    return [f"{to_datetime(opens):%a %H}-{to_datetime(closes):%H}" for opens, closes in hours]


def test_office_hours_follow_the_wall_clock_through_both_changes():
    berlin = calendar("Europe/Berlin")
    assert shown(berlin.office_hours(utc(2026, 3, 27), utc(2026, 3, 31))) == ["Fri 08-17", "Mon 07-16"]
    assert shown(berlin.office_hours(utc(2026, 10, 23), utc(2026, 10, 27))) == ["Fri 07-16", "Mon 08-17"]
    nights = calendar("Europe/Berlin", hours="22-6", weekend=[])
    assert shown(nights.office_hours(utc(2026, 3, 28, 12), utc(2026, 3, 29, 12))) == ["Sat 21-04"]
    assert shown(nights.office_hours(utc(2026, 10, 24, 12), utc(2026, 10, 25, 12))) == ["Sat 20-05"]


def test_a_week_from_sunday_to_thursday_with_a_holiday():
    dhaka = calendar("Asia/Dhaka", weekend=["Friday", "sat"], holidays=[date(2026, 12, 16)])
    hours = dhaka.office_hours(utc(2026, 12, 11), utc(2026, 12, 20))
    assert shown(hours) == ["Sun 03-12", "Mon 03-12", "Tue 03-12", "Thu 03-12"]


@pytest.mark.parametrize("monday", [(2026, 3, 2), (2026, 3, 23), (2026, 10, 19), (2026, 10, 26), (2026, 12, 21)])
def test_each_weekly_total_stays_and_the_shares_always_fill_the_cluster(monday):
    tree = BudgetTree(
        [
            Budget("west", "west", None, 5, calendar=calendar("America/Los_Angeles", weekend=[])),
            Budget("east", "east", None, 3),
            Budget("berlin", "berlin", "east", 1, calendar=calendar("Europe/Berlin", holidays=[date(2026, 12, 25)])),
            Budget("haifa", "haifa", "east", 2, calendar=calendar("Asia/Jerusalem", weekend=["fri", "sat"], boost=9)),
            Budget("idle", "idle", "east", 0),
        ]
    )
    fractions, totals, now = (
        tree.fractions("main", Geography()),
        dict.fromkeys(["west", "east", "berlin", "haifa"], 0),
        utc(*monday),
    )
    while now < utc(*monday) + 7 * DAY:
        factors = (week := Week(tree, now)).factors(fractions)
        assert sum(fractions[leaf] * factors[leaf] for leaf in ("west", "berlin", "haifa")) == pytest.approx(1)
        totals = {budget: total + factors[budget] * (week.next_change - now) for budget, total in totals.items()}
        now = week.next_change
    assert totals == pytest.approx(dict.fromkeys(totals, 7 * DAY))


def test_each_team_gets_more_in_its_own_day_and_its_share_of_the_week():
    site = Lab(nodes=2, shares={"tokyo": 1, "seattle": 1}, age=0, window_steps=168)
    calendars = {"tokyo": calendar("Asia/Tokyo"), "seattle": calendar("America/New_York")}
    for team, hours in calendars.items():
        site.edit(team, calendar=hours)
        for number in range(4):
            site.queue(f"{team}{number}", team, gpus=4, min_runtime=2 * HOUR)
    site.run(7 * DAY)
    since = site.now
    site.run(7 * DAY)
    for team, hours in calendars.items():
        charges = [charge for charge in site.charges if charge.budget == team]
        by_day = sum(charge.within(*span) for span in hours.office_hours(since, site.now) for charge in charges)
        assert by_day / (45 * HOUR * 16_000) > 0.7
        assert site.gpu_seconds(team, since) / (16 * 7 * 86_400) == pytest.approx(0.5, abs=0.02)
    site.run(DAY, until=lambda: site.site.clusters["main"].share_in_gpus["tokyo"] > 11)
    waiting = next(
        name for name, job in site.site.jobs.items() if job.budget == "seattle" and not job.attempt and not job.promise
    )
    assert "calendars make its share 4 GPUs at this hour (8 on average)" in site.why(waiting)[1]


def started_after(site, name):
    return [attempt.started_at - START for attempt in site.attempts_of(name)]


def test_not_before_delays_a_job_which_blocks_nothing_meanwhile(site):
    site.submit("later", gpus=8, not_before=START + HOUR)
    assert site.why("later") == ("not_before", "It is not to start before 2024-10-04 01:00:00 UTC.")
    site.submit("now", gpus=8, runtime=MINUTE)
    site.run(2 * HOUR)
    assert (started_after(site, "now"), started_after(site, "later")) == ([0], [HOUR])


def test_a_deadline_rises_above_its_teammates_as_its_slack_shrinks_and_above_nobody_else():
    site = Lab(nodes=2)
    site.running("teammate", "over", gpus=8, priority=4, on=["n1"])
    site.running("outsider", "under", gpus=8, on=["n2"])
    site.submit("paper", "over", gpus=8, deadline=START + 12 * HOUR, estimate=2 * HOUR, runtime=2 * HOUR)
    assert site.run(8 * HOUR - SECOND).stops == []
    assert site.run(3 * HOUR).stops == ["teammate"]
    assert "its priority is 5, 5 of it for its deadline, against 4" in site.attempts_of("teammate")[0].stop.reason
    assert (site.jobs["paper"].state, site.jobs["paper"].itinerary.warning) == ("succeeded", "")


def test_the_warning_comes_the_moment_that_it_cannot_make_it(site):
    site.running("holder", "under", gpus=8, protected_for=7 * HOUR)
    site.submit("paper", "over", gpus=8, deadline=START + 5 * HOUR, estimate=2 * HOUR)
    site.run(4 * HOUR)
    itinerary = site.jobs["paper"].itinerary
    assert (itinerary.late_since - START, itinerary.warning[:27]) == (3 * HOUR + 1, "It cannot meet its deadline")


def test_a_warning_goes_with_the_promise_that_it_was_about(site):
    site.running("holder", gpus=1, protected_for=7 * HOUR)
    itinerary = site.queue("paper", gpus=8, deadline=START + 5 * HOUR, estimate=2 * HOUR).itinerary
    site.decide()
    assert "is promised a start" in itinerary.warning
    node_lifecycle.set_hardware(site.site, site.site.nodes["n1"], hardware(4))
    assert (site.decide().withdrawals, itinerary.warning) == (["paper"], "")


def test_a_promise_that_is_too_late_warns_at_once_until_the_job_starts_in_time(site):
    site.running("holder", gpus=8, protected_for=7 * HOUR, runtime=2 * HOUR)
    site.submit("paper", gpus=8, deadline=START + 5 * HOUR, estimate=2 * HOUR)
    itinerary = site.jobs["paper"].itinerary
    assert (itinerary.late_since, "unless GPUs come free early" in itinerary.warning) == (START, True)
    site.run(2 * HOUR)
    assert (itinerary.late_since, itinerary.warning) == (None, "")
    site.run(4 * HOUR)
    assert "has missed its deadline" in itinerary.warning


def by_hour(lows):
    return {"start": to_datetime(START), "step": "1h", "values": [lows.get(hour, 500) for hour in range(24)]}


def with_rates(nodes=1):
    main = {"carbon": by_hour({5: 300, 12: 100, 13: 200}), "price": by_hour({3: 1}), "watts_per_gpu": 1000}
    far = {"carbon": by_hour({20: 50}), "watts_per_gpu": 1000}
    return Lab(nodes={"main": nodes, "far": 1}, places={"clusters": {"main": main, "far": far}})


@pytest.mark.parametrize(
    ("wishes", "cluster", "hour"),
    [
        ({"flexible": Aim.CLEANEST}, "far", 20),
        ({"flexible": Aim.ANY}, "far", 20),
        ({"flexible": Aim.CHEAPEST}, "main", 3),
        ({"flexible": Aim.CLEANEST, "deadline": START + 20 * HOUR}, "main", 12),
        ({"flexible": Aim.CLEANEST, "deadline": START + 14 * HOUR}, "main", 5),
        ({"flexible": Aim.CLEANEST, "deadline": START + 2 * HOUR}, "main", 0),
        ({"flexible": Aim.CHEAPEST, "not_before": START + 4 * HOUR}, "main", 27),
    ],
)
def test_flexible_work_waits_for_the_best_hours_that_meet_its_deadline(wishes, cluster, hour):
    site = with_rates()
    site.submit("job", clusters=("main", "far"), runtime=HOUR, **wishes)
    site.run(2 * DAY)
    assert [(each.cluster, each.started_at - START) for each in site.attempts_of("job")] == [(cluster, hour * HOUR)]
    assert not +site.site.planned


def test_it_says_what_the_wait_is_worth():
    site = with_rates()
    site.submit("job", gpus=8, flexible=Aim.CLEANEST)
    assert site.why("job") == (
        "flexible",
        "Its cleanest hours are on main from 2024-10-04 12:00:00 UTC: an estimated 0.8 kg of CO2, "
        "against an estimated 4.0 kg of CO2 at once on main.",
    )


def test_flexible_jobs_do_not_all_choose_one_hour():
    site = with_rates(nodes=2)
    for name in "abc":
        site.submit(name, gpus=8, flexible=Aim.CLEANEST, runtime=HOUR)
    site.run(DAY)
    assert [started_after(site, name) for name in "abc"] == [[12 * HOUR], [13 * HOUR], [5 * HOUR]]


def test_the_quietest_hours_are_those_that_were_quiet_the_day_before(site):
    site.submit("day", gpus=8, runtime=10 * HOUR)
    site.run(12 * HOUR)
    site.submit("evening", gpus=4, runtime=12 * HOUR)
    site.run(12 * HOUR)
    site.submit("job", flexible=Aim.QUIETEST)
    site.run(DAY)
    assert started_after(site, "job") == [DAY + 10 * HOUR]


def test_hours_with_no_history_count_as_empty_even_on_a_full_cluster(site):
    site.submit("holder", "under", gpus=8, min_runtime=HOUR)
    site.submit("job", flexible=Aim.QUIETEST)
    assert "an estimated 0% of its GPUs in use" in site.jobs["job"].itinerary.reason
    assert (site.jobs["job"].gate, site.attempts_of("job")) == (None, [])


def queue_by_forecast(site, minutes):
    site.running("holder", "under", gpus=8, runtime=HOUR + MINUTE, owner="other", priority=1)
    for name, length in minutes.items():
        job = site.queue(name, gpus=8, min_runtime=4 * HOUR, runtime=length * MINUTE)
        requests.set_forecast(site.site, job, length * MINUTE, site.now)


def test_forecasts_order_only_a_leaf_that_has_opted_in():
    for order, starts in ((None, ["long", "middle", "short"]), (Order.SHORTEST_FIRST, ["short", "middle", "long"])):
        site = Lab()
        site.edit("under", order=order)
        queue_by_forecast(site, {"long": 200, "middle": 30, "short": 5})
        assert site.run(DAY).starts == starts


def test_a_long_job_is_passed_for_no_longer_than_it_is_expected_to_run(site):
    site.edit("under", order=Order.SHORTEST_FIRST)
    queue_by_forecast(site, {"long": 120})
    for number in range(30):
        site.submit(f"short{number}", gpus=8, estimate=10 * MINUTE, runtime=10 * MINUTE)
        site.run(9 * MINUTE)
    assert started_after(site, "long") == [121 * MINUTE]


def test_a_budget_over_its_share_keeps_half_of_its_slack_for_the_queue():
    site = with_rates()
    for budget in ("over", "under"):
        site.submit(budget, budget, flexible=Aim.CLEANEST, deadline=START + 20 * HOUR, runtime=HOUR)
    site.run(DAY)
    assert (started_after(site, "over"), started_after(site, "under")) == ([5 * HOUR], [12 * HOUR])
