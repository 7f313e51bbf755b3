"""Seeded histories of a site that has everything at once: regions, racks, MIG, calendars, bookings and services."""

import random

from allot_core.base import dimensions
from allot_core.base.geography import Aim
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.base.resources import Topology
from allot_core.bookings import reserving
from allot_core.lifecycle import node_lifecycle, requests
from allot_core.model.booked_slots import BookingState
from allot_core.model.budgets import Order
from allot_core.model.nodes import ADMIN, Devices
from allot_protocol.base.units import to_datetime
from allot_protocol.models.calendars import CalendarSpec
from tests.core.lab import START, hardware

REGION_OF = {"main": "eu", "near": "eu", "far": "us"}
LEAVES = ["a/x", "a/y", "b"]
_CARBON = {"start": to_datetime(START), "step": "1h", "values": [400, 100, 300, 50] * 6}
SITE = {
    "nodes": {"main": 3, "near": 1, "far": 2},
    "shares": {"a": 2, "a/x": 1, "a/y": 1, "b": 1},
    "places": {
        "clusters": {
            "main": {"region": "eu", "topology": {"rack": {"r1": "n[1-2]", "r2": "n3"}}, "price": 2},
            "near": {"region": "eu", "datasets": ["scans"]},
            "far": {"region": "us", "datasets": ["web"], "carbon": _CARBON, "watts_per_gpu": 1000, "price": 1},
        },
        "datasets": [{"name": "scans", "size": "100G", "regions": ["eu"]}, {"name": "web", "size": "900G"}],
    },
    "max_min_runtime": 2 * HOUR,
    "flexible_horizon": 4 * HOUR,
    "window": 24 * HOUR,
    "window_steps": 48,
}


def play(lab, seed, steps):
    dice, instances = random.Random(seed), (dimensions.Dimension("3g.40gb", 500),) * 2
    partitioned = hardware(8)._replace(gpus=7, named=dimensions.counted(instances))
    node_lifecycle.set_hardware(lab.site, lab.site.nodes["n6"], partitioned, Devices(instances, ((0, 1), (2, 3))))
    for _ in range(steps):
        happen = dice.choices(list(_HAPPENINGS), list(_HAPPENINGS.values()))[0]
        happen(lab, dice)
        lab.decide()


def _sometimes(dice, *choices, odds=0.2):
    return dice.choice(choices) if dice.random() < odds else None


def _submit(lab, dice):
    options = {
        "regions": _sometimes(dice, ("eu",), ("us",)),
        "datasets": _sometimes(dice, ("scans",), ("web",)),
        "not_before": _sometimes(dice, lab.now + 20 * MINUTE, odds=0.1),
        "deadline": _sometimes(dice, lab.now + 2 * HOUR, lab.now + 10 * HOUR),
        "flexible": _sometimes(dice, Aim.CLEANEST, Aim.CHEAPEST, odds=0.15),
        "topology": _sometimes(dice, Topology("rack", True), Topology("rack", False)),
        "mig": _sometimes(dice, "3g.40gb", odds=0.1),
        "nodelist": _sometimes(dice, ("n2", "n4", "n6"), ("n1", "n5"), odds=0.1),
        "exclude": _sometimes(dice, ("n1",), ("n3", "n4"), odds=0.1),
    }
    lab.queue(
        str(len(lab.jobs) + 1),
        dice.choice([*LEAVES, None]),
        0 if options["mig"] else dice.choice([1, 2, 4, 8]),
        dice.choice([1, 1, 1, 2, (1, 3), (2, 4)]),
        owner=dice.choice(["first", "second"]),
        clusters=tuple(dice.sample(list(REGION_OF), dice.randint(1, 3))),
        min_runtime=dice.choice([10 * MINUTE, HOUR, 2 * HOUR]),
        grace=dice.choice([10 * SECOND, MINUTE]),
        exits_after=dice.choice([SECOND, MINUTE]),
        runtime=dice.choice([None, 20 * MINUTE, 3 * HOUR]),
        **{name: value for name, value in options.items() if value},
    )


def _book(lab, dice):
    if len(lab.site.bookings) < 2:
        if dice.random() < 0.4:
            lab.serve(dice.choice(LEAVES), dice.choice([1, 2]), dice.choice([1, 2]), warm_up=MINUTE)
        else:
            after, length = dice.choice([0, HOUR, 5 * HOUR]), dice.choice([HOUR, 3 * HOUR])
            lab.book(dice.choice(LEAVES), dice.choice([2, 8, 10]), after, length, dice.choice(["main", "far"]))


def _unbook(lab, dice):
    if plain := [booking for booking in lab.site.bookings.values() if not booking.group]:
        reserving.end_booking(lab.site, dice.choice(plain), BookingState.CANCELLED, "", lab.now)


def _edit(lab, dice):
    calendar = CalendarSpec(zone=dice.choice(["Asia/Tokyo", "UTC"]), hours="1-4").as_calendar()
    changes = [{"regions": each} for each in ((), (), ("eu",), ("us",))]
    changes += [{"calendar": calendar}, {"order": Order.SHORTEST_FIRST}, {"cap": dice.choice([None, 12])}]
    lab.edit(dice.choice(["a", *LEAVES]), **dice.choice(changes))


def _disturb_a_job(lab, dice):
    if live := list(lab.site.jobs.values()):
        job, what = dice.choice(live), dice.choice(["cancel", "crash", "hold"])
        if what == "hold":
            requests.set_held(lab.site, job, not job.held, lab.now)
        elif what == "cancel":
            lab.cancel(job.id)
        elif job.attempt:
            lab.exits(job.id, code=1)


def _extend(lab, dice):
    if running := [job for job in lab.site.jobs.values() if job.attempt and not job.free]:
        lab.extend(dice.choice(running).id, dice.choice([10 * MINUTE, HOUR, 4 * HOUR]))


def _disturb_a_node(lab, dice):
    if drained := [node for node in lab.site.nodes.values() if node.drains]:
        lab.site.resume(drained[0], ADMIN)
    else:
        lab.drain(dice.choice(list(lab.site.nodes)))


_HAPPENINGS = {
    _extend: 3,
    _submit: 10,
    lambda lab, dice: lab.run(dice.choice([SECOND, 3 * MINUTE, 40 * MINUTE])): 6,
    _book: 1.5,
    _unbook: 0.2,
    _edit: 1.5,
    _disturb_a_job: 1.5,
    _disturb_a_node: 1.5,
}
