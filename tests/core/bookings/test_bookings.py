"""Booked GPUs, and the services that run on them."""

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.bookings import reserving
from allot_core.health import maintenance
from allot_core.lifecycle import node_lifecycle
from allot_core.model.booked_slots import BookingState
from allot_core.model.nodes import ADMIN, Window
from tests.core.lab import START, Lab


def crowd(site, jobs, budget="under", gpus=4):
    for number in range(jobs):
        site.submit(f"crowd{number}", budget, gpus=gpus, min_runtime=7 * HOUR)


def test_booked_gpus_are_there_on_time_whatever_the_standings_and_no_protection_is_broken():
    site = Lab(nodes=2)
    booking = site.book("over", 12, after=DAY, length=6 * HOUR)
    crowd(site, 8)
    site.run(DAY - MINUTE)
    assert (booking.state, site.held()["under"]) == ("pending", 16)
    site.run(MINUTE)
    assert (booking.state, booking.held_gpus, site.held()["under"]) == ("active", 12, 4)
    assert sorted(slot.shape.gpus for slot in booking.slots) == [4, 8]
    assert "Its GPUs are booked for over from 2024-10-05 00:00:00 UTC." in {
        a.stop.reason for a in site.attempts if a.stop
    }
    assert "Bookings hold or claim 12 GPUs there." in site.why("crowd7")[1]
    assert site.submit("ours", "over", gpus=8, min_runtime=MINUTE).started == {"ours"}
    assert site.run(6 * HOUR - SECOND).stops == []
    assert "ours" in site.run(MINUTE).stops
    assert (booking.state, site.held()["under"]) == ("over", 16)


def test_no_protection_is_granted_that_would_reach_into_a_booking(site):
    site.book("over", 8, after=4 * HOUR, length=HOUR)
    site.queue("long", gpus=8, min_runtime=5 * HOUR)
    assert site.submit("short", gpus=8, min_runtime=3 * HOUR).starts == ["short"]


def test_a_booking_at_short_notice_waits_for_protections_and_says_so(site):
    site.running("holder", "under", gpus=8, protected_for=HOUR)
    booking = site.book("over", 4, after=0, length=DAY)
    site.decide()
    assert (booking.state, booking.message) == ("short", "4 GPUs will be free by 2024-10-04 01:00:10 UTC.")
    site.run(HOUR + 10 * SECOND)
    assert (booking.state, site.outcomes("holder")) == ("active", ["preempted"])


def test_idle_booked_gpus_take_free_jobs_which_give_way_to_the_budget_alone(site):
    site.book("over", 8, after=0, length=DAY)
    for name in ("first", "second"):
        assert site.submit(name, None, gpus=4).started == {name}
    assert site.submit("outsider", "under", gpus=4).stops == []
    assert site.submit("ours", "over", gpus=4).stops == ["second"]
    site.run(MINUTE)
    assert site.held() == {None: 4, "over": 4}


def test_a_booking_is_charged_once_whether_it_is_used_or_not(site):
    site.book("over", 6, after=HOUR, length=4 * HOUR)
    site.submit("free", None, gpus=4)
    site.run(2 * HOUR)
    site.submit("ours", "over", gpus=2, runtime=HOUR)
    site.run(DAY)
    assert site.gpu_seconds("over") == 6 * 4 * 3600


def test_a_job_outlives_a_cancelled_booking_as_an_ordinary_one(site):
    booking = site.book("over", 8, after=0, length=DAY)
    site.submit("ours", "over", gpus=6)
    reserving.end_booking(site.site, booking, BookingState.CANCELLED, "", site.now)
    site.submit("fits", gpus=2)
    site.submit("waits", gpus=2)
    assert site.held() == {"over": 6, "under": 2}
    assert site.run(HOUR + MINUTE).stops == ["ours"]


def test_a_booking_moves_off_a_node_that_drains_and_says_when_it_cannot():
    site = Lab(nodes=2)
    booking = site.book("over", 8, after=0, length=DAY)
    site.decide()
    site.drain("n1")
    assert ([slot.node for slot in booking.slots], booking.state) == (["n2"], "active")
    site.drain("n2")
    assert (booking.state, booking.message) == ("short", "No node in service has room for 8 GPUs of it.")


def replicas(site):
    jobs = site.site.jobs.values()
    return sorted(next(iter(job.attempt.takes)) for job in jobs if job.kind == "service" and job.state == "running")


def test_a_service_has_no_cap_whatever_its_standing_and_spreads_over_nodes():
    site = Lab(nodes=2)
    site.serve("over", gpus=2, replicas=2)
    site.decide()
    crowd(site, 4, gpus=8)
    assert site.run(3 * DAY).stops == []
    assert (replicas(site), site.gpu_seconds("over")) == (["n1", "n2"], 4 * 3 * 86_400)
    assert site.why("3")[0] == "service"


def test_a_replica_that_fails_is_replaced_at_once_and_a_crash_loop_backs_off(site):
    site.serve("over", gpus=2, replicas=1, runtime=0, exit_code=1)
    site.run(HOUR)
    starts = [attempt.started_at - START for attempt in site.attempts]
    assert starts[:6] == [0, 0, 2 * SECOND, 2 * SECOND, 6 * SECOND, 6 * SECOND]
    assert starts[-1] - starts[-3] == 5 * MINUTE


def test_a_replica_moves_before_a_drain_and_the_new_one_is_warm_first():
    site = Lab(nodes=2)
    site.serve("over", gpus=8, replicas=1, warm_up=MINUTE)
    site.run(DAY)
    site.submit("holder", gpus=8, min_runtime=2 * HOUR)
    site.drain("n1")
    assert site.site.nodes["n1"].drained_by(site.now) <= site.now + 8 * HOUR + 10 * SECOND
    site.run(3 * HOUR)
    (old,), (new,) = site.attempts_of("1"), site.attempts_of("2")
    assert (old.stop.at - new.running_at, old.outcome, replicas(site)) == (MINUTE, "drained", ["n2"])
    assert site.site.nodes["n1"].state == "drained"


def test_a_replica_with_nowhere_to_go_does_not_hold_up_a_drain_for_ever(site):
    site.serve("over", gpus=8, replicas=1)
    site.run(DAY)
    site.drain("n1")
    site.run(8 * HOUR + MINUTE)
    assert site.site.nodes["n1"].state == "drained"
    site.site.resume(site.site.nodes["n1"], ADMIN)
    site.decide()
    assert replicas(site) == ["n1"]


def test_a_replica_whose_node_was_only_out_of_reach_for_a_moment_stays(site):
    booking = site.serve("over", gpus=8, replicas=1)
    site.decide()
    node_lifecycle.mark_unreachable(site.site, site.site.nodes["n1"], "stopped answering")
    site.decide()
    with site.site.changing(node := site.site.nodes["n1"]):
        node.reachable = True
    assert (site.run(DAY).stops, booking.state, len(site.attempts)) == ([], "active", 1)


def test_a_service_moves_ahead_of_maintenance():
    site, opens = Lab(nodes=2), START + DAY
    site.serve("over", gpus=8, replicas=1)
    site.decide()
    window = Window(None, ("n1",), HOUR, "", lambda time: opens if time < opens else None)
    maintenance.set_windows(site.site, [window], site.now)
    site.observers.append(lambda _: seen.append(replicas(site)))
    seen = []
    site.run(DAY)
    assert (all(seen), seen[-1]) == (True, ["n2"])


def test_a_service_ends_with_its_jobs(site):
    booking = site.serve("over", gpus=8, replicas=1)
    site.decide()
    for name in "21":
        site.cancel(name)
    site.run(MINUTE)
    assert (booking.state, site.submit("next", gpus=8).starts) == ("cancelled", ["next"])


def test_booked_gpus_count_against_a_cap_so_that_a_sibling_cannot_keep_the_leaf_off_them():
    site = Lab(nodes=2, shares={"top": 1, "top/ours": 1, "top/theirs": 1}, caps={"top": 8})
    site.used("top/ours", gpu_hours=1000)
    for name in ("first", "second"):
        site.submit(name, "top/theirs", gpus=4)
    site.book("top/ours", 4, after=2 * HOUR, length=DAY)
    site.run(2 * HOUR + MINUTE)
    assert site.held() == {"top/theirs": 4}
    assert "capped at 8 GPUs, of which 8 are held, booked or promised" in site.why("second")[1]
    assert site.submit("ours", "top/ours", gpus=4).starts == ["ours"]
    assert site.run(5 * HOUR).stops == []


def test_a_booking_takes_no_budget_past_its_cap():
    site = Lab(nodes=2, caps={"under": 8})
    site.submit("first", gpus=8, runtime=HOUR)
    site.book("under", 8, after=0, length=DAY)
    assert site.submit("second", gpus=8).starts == []
    assert site.run(HOUR).starts == ["second"]


def test_a_cap_is_not_kept_for_a_job_that_a_service_leaves_no_room():
    site = Lab(nodes=2, caps={"under": 8})
    site.serve("under", gpus=2, replicas=1)
    site.submit("large", gpus=8)
    site.run(3 * DAY)
    assert site.submit("small").starts == ["small"]


def test_short_bookings_in_a_row_win_no_more_protection_than_the_share():
    site = Lab(nodes=4)
    crowd(site, 4, gpus=8)
    site.run(8 * HOUR)
    for number in range(4):
        site.queue(f"ours{number}", "over", gpus=8, min_runtime=8 * HOUR)
    for _ in range(4):
        site.book("over", 8, after=0, length=MINUTE)
        site.run(2 * MINUTE)
    assert site.held()["over"] == 16


def test_jobs_on_one_booking_are_gone_in_time_for_another_that_needs_its_nodes(site):
    site.book("over", 8, after=0, length=4 * HOUR)
    later = site.book("under", 4, after=5 * HOUR, length=HOUR)
    site.queue("long", "over", gpus=8, min_runtime=8 * HOUR)
    assert site.submit("short", "over", gpus=8, min_runtime=4 * HOUR).starts == ["short"]
    site.run(5 * HOUR)
    assert later.state == "active"


def test_nobody_else_is_stopped_for_a_job_whose_booked_gpus_are_coming_free():
    site = Lab(nodes=2)
    site.running("outsider", "over", gpus=8)
    site.book("under", 8, after=0, length=DAY)
    site.submit("guest", None, gpus=8)
    assert site.submit("ours", gpus=8).stops == ["guest"]
    assert site.run(MINUTE).starts == ["ours"]


def test_a_booking_does_not_count_on_the_gpus_of_a_replica_that_stays():
    site = Lab(nodes=2)
    booking, service = site.book("under", 8, after=0, length=3 * DAY), site.serve("over", gpus=4, replicas=1)
    site.decide()
    for name in ("n2", "n1"):
        site.site.drain(site.site.nodes[name], ADMIN, "repair", site.now)
    for name in ("n2", "n1"):
        site.site.resume(site.site.nodes[name], ADMIN)
        site.run(MINUTE)
    assert (booking.state, service.state, replicas(site)) == ("active", "active", ["n2"])


def test_a_waiting_job_is_told_of_the_booked_gpus_that_its_count_leaves_out(site):
    site.book("over", 3, after=0, length=DAY)
    site.decide()
    site.running("holder", "under", gpus=4, protected_for=HOUR)
    site.submit("free", None, gpus=4)
    assert "1 of the 5 on main are idle. Bookings hold 3 more GPUs there." in site.why("free")[1]
    site.submit("charged", "under", gpus=4)
    assert "Of the 5 unbooked GPUs on main, 1 are idle" in site.why("charged")[1]
