import pytest

from allot_core.admission.feasibility import InadmissibleError, check_caps
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.base.resources import Shape
from tests.core.lab import Lab

FAMILY = {"parent": 1, "parent/one": 1, "parent/two": 1}


def test_a_parents_cap_binds_its_children_together():
    site = Lab(shares=FAMILY, caps={"parent": 2})
    site.queue("one", "parent/one", gpus=2)
    site.queue("two", "parent/two", gpus=2)
    assert site.decide().starts == ["one"]
    assert site.why("two") == (
        "cap",
        "It needs 2 GPUs, and parent is capped at 2 GPUs, of which 2 are held or promised.",
    )


def test_children_take_turns_under_a_cap():
    site = Lab(shares=FAMILY, caps={"parent": 2})
    site.observers.append(lambda _: None if site.held().total() <= 2 else pytest.fail("over the cap"))
    site.queue("one", "parent/one", gpus=2)
    site.queue("two", "parent/two", gpus=2)
    assert site.run(HOUR + MINUTE).starts == ["one", "two"]


def test_a_lowered_cap_is_reached_as_protections_end(site):
    for number in range(4):
        site.running(f"job{number}", gpus=2, protected_for=(number + 1) * HOUR)
    assert site.edit("over", cap=4).stops == []
    assert site.run(HOUR).stops == ["job0"]
    assert site.run(DAY).stops == ["job1"]
    assert site.held() == {"over": 4}


def test_a_gang_over_the_cap_is_refused_with_both_figures():
    site = Lab(caps={"under": 4})
    with pytest.raises(InadmissibleError, match="needs 8 GPUs at once, and under is capped at 4"):
        check_caps(site.site.tree, "under", Shape(gpus=4, replicas=2))


def test_a_gang_whose_cap_fell_waits_and_is_owed_nothing(site):
    site.running("holder", gpus=8, protected_for=HOUR)
    site.submit("gang", gpus=4, replicas=2)
    demands = site.site.clusters["main"].demands
    assert demands["under"].rate == 8000
    site.edit("under", cap=4)
    assert site.why("gang")[0] == "cap"
    assert "under" not in demands


def test_a_promise_counts_against_the_cap():
    site = Lab(nodes=2, caps={"under": 8})
    site.running("holder", gpus=7, protected_for=HOUR)
    site.running("other", gpus=7, protected_for=2 * HOUR)
    assert site.submit("promised", gpus=8).promises == ["promised"]
    assert site.submit("small").starts == []
    assert site.why("small")[0] == "cap"


def test_small_jobs_cannot_keep_a_cap_from_a_large_one_for_ever():
    site = Lab(nodes=2, caps={"under": 4})
    for number in range(4):
        site.running(f"early{number}", "under", runtime=HOUR + number * 11 * MINUTE + MINUTE)
    large = site.queue("large", gpus=4)
    for number in range(400):
        site.queue(f"later{number}", runtime=HOUR)
    site.run(2 * DAY + 2 * HOUR, until=lambda: large.attempt)
    assert large.attempt
