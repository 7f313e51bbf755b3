from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_learning.projection import project_schedule
from tests.core.lab import Lab


def outlook_of(lab, needs, may_go_on=lambda: True):
    outlook = project_schedule(lab.site, needs, lab.now, lab.now + DAY, may_go_on)
    return ({job: at - lab.now for job, at in times.items()} for times in (outlook.starts, outlook.finishes))


def test_a_job_starts_when_the_one_in_its_way_is_expected_to_end_and_not_only_when_promised():
    lab = Lab()
    lab.running("holder", gpus=8, protected_for=4 * HOUR)
    lab.submit("first", gpus=8)
    lab.submit("second", gpus=8)
    assert lab.jobs["first"].promise.start_by > lab.now + 4 * HOUR
    starts, finishes = outlook_of(lab, {"holder": HOUR, "first": 10 * MINUTE, "second": MINUTE})
    assert starts == {"first": HOUR, "second": 70 * MINUTE}
    assert finishes == {"holder": HOUR, "first": 70 * MINUTE, "second": 71 * MINUTE}


def test_a_preempted_job_keeps_its_progress_and_finishes_later():
    lab = Lab()
    lab.running("holder", gpus=8, protected_for=HOUR)
    lab.submit("urgent", gpus=8)
    starts, finishes = outlook_of(lab, {"holder": 3 * HOUR, "urgent": 30 * MINUTE})
    assert starts == {"urgent": HOUR + 10 * SECOND}
    assert finishes["holder"] == 3 * HOUR + 30 * MINUTE + 10 * SECOND


def test_a_job_without_a_forecast_never_ends_and_one_that_cannot_fit_never_starts():
    lab = Lab()
    lab.running("endless", gpus=4)
    lab.running("long", gpus=4)
    lab.submit("huge", gpus=8, replicas=2)
    assert list(outlook_of(lab, {"long": 3 * DAY, "huge": HOUR})) == [{}, {"long": 3 * DAY}]


def test_a_look_that_is_cut_short_says_nothing_of_what_lies_beyond():
    lab, steps = Lab(), iter(range(6))
    for name in range(50):
        lab.submit(str(name), gpus=8)
    starts, _ = outlook_of(lab, dict.fromkeys(lab.jobs, MINUTE), lambda: next(steps, None) is not None)
    assert 0 < len(starts) < 10
    assert all(at == int(name) * MINUTE for name, at in starts.items())
