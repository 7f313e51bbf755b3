import random

import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.health import maintenance
from allot_core.model.nodes import Window
from tests.core.lab import START, Lab


def plan_window(lab, at, length=HOUR, nodes=(), every=None):
    def opening_after(time):
        return at if at > time else every and at + ((time - at) // every + 1) * every

    window = Window(None if nodes else "main", tuple(nodes), length, "new switch", opening_after)
    maintenance.set_windows(lab.site, [*lab.site.windows, window], lab.now)
    return lab.decide()


def test_work_starts_only_if_its_protection_and_grace_end_in_time(site):
    plan_window(site, START + 2 * HOUR)
    assert site.submit("long", min_runtime=2 * HOUR).starts == []
    assert site.why("long")[0] == "maintenance"
    assert site.submit("short", min_runtime=HOUR).starts == ["short"]
    site.run(2 * HOUR - MINUTE)
    assert site.submit("free", None).starts == ["free"]
    site.run(MINUTE)
    assert (site.site.nodes["n1"].state, site.outcomes("short")) == ("drained", ["drained"])
    assert site.attempts_of("short")[0].stop.at == START + 2 * HOUR - 15 * SECOND - 10 * SECOND
    assert site.run(HOUR - 1).starts == []
    assert site.run(1).started == {"long", "short", "free"}


def test_a_protection_from_before_is_honoured_and_a_promise_that_no_longer_fits_is_withdrawn(site):
    site.running("protected", gpus=8, protected_for=2 * HOUR)
    assert site.submit("waiting", gpus=8).promises == ["waiting"]
    assert plan_window(site, START + HOUR, length=3 * HOUR).withdrawals == ["waiting"]
    site.run(3 * HOUR)
    assert site.attempts_of("protected")[0].stop.at == START + 2 * HOUR


def test_nobody_is_stopped_for_a_job_that_could_not_stay():
    lab = Lab(nodes=2)
    lab.running("cheap", None, gpus=8, on=["n1"])
    lab.running("dear", gpus=8, on=["n2"])
    plan_window(lab, START + 30 * MINUTE, nodes=["n1"])
    assert lab.submit("job", gpus=8).stops == ["dear"]


def test_a_window_that_repeats_closes_and_opens_again_and_leaves_an_admins_drain(site):
    plan_window(site, START + HOUR, every=DAY)
    node, states = site.site.nodes["n1"], []
    for pause in (HOUR, HOUR, DAY - HOUR):
        site.run(pause)
        states.append(node.state)
    assert states == ["drained", "ready", "drained"]
    site.drain("n1")
    site.run(HOUR)
    assert list(node.drains) == ["admin"]


@pytest.mark.parametrize("seed", range(4))
def test_under_any_load_the_nodes_are_busy_before_a_window_and_empty_at_its_opening(seed):
    dice, lab, opens = random.Random(seed), Lab(nodes=4, shares={"a": 1, "b": 2}), START + 9 * HOUR
    closing = ["n1", "n2", "n3", "n4"][: dice.choice([2, 4])]
    plan_window(lab, opens, nodes=closing)
    for number in range(32):
        lab.queue(f"free{number}", None, owner=f"person{number % 3}")
    while lab.now < opens:
        shape = {
            "gpus": dice.choice([1, 4, 8]),
            "replicas": dice.choice([1, 1, 2]),
            "grace": dice.choice([10, 300]) * SECOND,
        }
        lab.queue(str(lab.now), dice.choice("ab"), min_runtime=dice.choice([10, 60, 480]) * MINUTE, **shape)
        assert lab.run(20 * MINUTE).withdrawals == []
    assert [lab.site.nodes[name].state for name in closing] == ["drained"] * len(closing)
    held = sum(
        attempt.takes[name].gpus * max(0, attempt.ended_at - max(attempt.started_at, opens - 8 * HOUR))
        for attempt in lab.attempts
        for name in closing
        if name in attempt.takes
    )
    assert held / (len(closing) * 8 * 8 * HOUR) > 0.99
