"""An owner asks to have a running job protected for longer. The property tests ask at random too."""

import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.health import maintenance
from allot_core.lifecycle import requests
from allot_core.model.job_changes import Extension
from allot_core.model.nodes import Window
from tests.core.lab import START, Lab


def refusal(site, length, name="job"):
    before = site.jobs[name].attempt.protected_until
    answer = site.extend(name, length)
    assert site.jobs[name].attempt.protected_until == before
    return f"{answer.refusal} {answer.remedy}"


@pytest.mark.parametrize(("left", "ends"), [(HOUR, 3 * HOUR), (-10 * MINUTE, 2 * HOUR)])
def test_it_keeps_its_gpus_until_the_new_time(site, left, ends):
    site.running("job", gpus=8, protected_for=left)
    assert site.extend("job", 2 * HOUR).refusal is None
    site.submit("waiting", gpus=8)
    assert site.jobs["waiting"].promise.start_by == START + ends + 10 * SECOND
    assert site.run(ends - 1).stops == []
    assert site.run(1).stops == ["job"]


def test_it_counts_in_the_standing_as_if_it_had_been_asked_for_at_first():
    extended, plain = Lab(), Lab()
    extended.submit("job", gpus=8)
    before = extended.standing("under")
    extended.extend("job", 2 * HOUR)
    plain.submit("job", gpus=8, min_runtime=3 * HOUR)
    assert extended.standing("under") == plain.standing("under") > before


def test_extensions_add_up_to_no_more_than_the_sites_maximum(site):
    site.submit("job")
    assert site.extend("job", 5 * HOUR).refusal is None
    site.run(4 * HOUR)
    said = refusal(site, 3 * HOUR)
    assert said.startswith("This site protects an attempt for at most 8h")
    assert said.endswith("Ask for 2h or less.")
    assert site.extend("job", 2 * HOUR).refusal is None


def test_it_delays_no_promise(site):
    site.running("job", gpus=4, protected_for=HOUR)
    site.running("other", gpus=4, protected_for=3 * HOUR)
    site.submit("waiting", gpus=8)
    said = refusal(site, 2 * HOUR + 1)
    assert said.startswith("Its GPUs are promised to job waiting by")
    assert said.endswith("Ask for 2h or less.")
    assert site.extend("job", 2 * HOUR).refusal is None


def test_a_job_that_was_submitted_just_before_gets_its_promise_first(site):
    site.running("job", gpus=8, protected_for=HOUR)
    site.queue("waiting", gpus=8)
    assert "promised to job waiting" in refusal(site, MINUTE)


def test_a_promise_of_other_gpus_on_its_node_is_no_obstacle(site):
    site.running("job", gpus=4, protected_for=2 * HOUR)
    site.running("other", gpus=4, protected_for=HOUR)
    site.submit("waiting", gpus=4)
    assert site.extend("job", HOUR).refusal is None


def test_it_cannot_pass_its_turn_to_give_way_on_to_a_neighbour(site):
    site.running("job", gpus=4, protected_for=HOUR)
    site.running("neighbour", "under", gpus=4, protected_for=HOUR)
    site.submit("waiting", gpus=4)
    assert "promised to job waiting" in refusal(site, HOUR)


def test_it_delays_no_drain(site):
    site.submit("job")
    site.drain("n1", reason="new fans")
    assert refusal(site, MINUTE).startswith("Node n1 is draining: new fans.")


def test_it_delays_no_window(site):
    site.submit("job")
    opens = START + 3 * HOUR
    maintenance.set_windows(site.site, [Window("main", (), HOUR, "", lambda t: opens if t < opens else None)], site.now)
    assert refusal(site, 2 * HOUR).endswith("Ask for 1h59m or less.")
    assert site.extend("job", 119 * MINUTE).refusal is None
    site.run(3 * HOUR - SECOND)
    assert site.outcomes("job") == ["drained"]


def test_it_delays_no_booking(site):
    site.submit("job", "over", gpus=8)
    site.book("under", 8, 2 * HOUR, DAY)
    assert refusal(site, HOUR).startswith("Its GPUs are booked for under from")
    assert site.extend("job", 59 * MINUTE).refusal is None


def test_on_booked_gpus_it_delays_no_later_booking(site):
    site.book("under", 8, 0, 2 * HOUR)
    site.submit("job", gpus=8)
    site.book("over", 8, 3 * HOUR, HOUR)
    assert "booking needs its GPUs" in refusal(site, 2 * HOUR)


def test_it_does_not_outstay_a_cap_that_was_lowered(site):
    site.submit("job", gpus=8)
    site.edit("under", cap=4)
    assert refusal(site, HOUR).startswith("under holds more than its cap of 4 GPUs.")


def test_its_timeout_still_holds(site):
    site.submit("job", timeout=2 * HOUR)
    site.extend("job", 4 * HOUR)
    site.run(2 * HOUR + MINUTE)
    assert site.outcomes("job") == ["timed_out"]


@pytest.mark.parametrize(
    ("terms", "words"), [({"min_runtime": 15 * MINUTE}, "It is a debug job"), ({"budget": None}, "It is a free job")]
)
def test_some_jobs_are_never_extended(site, terms, words):
    site.submit("job", **terms)
    assert refusal(site, MINUTE).startswith(words)


def test_a_request_for_an_attempt_that_is_over_is_not_applied_to_the_next(site):
    site.submit("job", retries=1)
    site.exits("job", code=1)
    site.run(MINUTE)
    requests.extend(site.site, late := Extension("e", "job", 1, START + 5 * HOUR))
    site.decide()
    assert (late.refusal, site.jobs["job"].attempt.number) == ("It is no longer running.", 2)
