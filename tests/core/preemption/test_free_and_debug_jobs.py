import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE
from tests.core.lab import Lab

DEBUG = {"budget": "over", "min_runtime": 15 * MINUTE}


def test_a_free_job_fills_idle_gpus_gives_way_and_costs_nothing(site):
    assert site.submit("free", None, gpus=8).starts == ["free"]
    assert site.submit("charged", "over", runtime=MINUTE).stops == ["free"]
    assert site.run(HOUR).starts == ["charged", "free"]
    assert (site.gpu_seconds("over"), site.gpu_seconds("under")) == (60, 0)


def test_a_free_job_never_stops_a_charged_one(site):
    site.running("charged", gpus=8)
    site.queue("free", None)
    assert site.run(DAY).stops == []
    assert site.why("free")[0] == "no_idle_gpus"


def test_people_take_hourly_turns_with_free_gpus(site):
    site.submit("first", None, gpus=8, owner="first")
    site.queue("second", None, gpus=8, owner="second")
    assert site.run(HOUR - 1).stops == []
    assert site.run(HOUR + MINUTE).starts == ["second", "first"]


def test_free_gpus_even_out_and_then_stay_put():
    site = Lab(gpus=9)
    for owner in ("first", "second"):
        for number in range(9):
            site.submit(f"{owner}{number}", None, owner=owner)
    assert len(site.run(DAY).stops) == 4


def test_a_debug_job_stops_a_small_attempt_whatever_the_standings(site):
    site.running("holder", "under", gpus=8)
    assert site.submit("debug", gpus=2, **DEBUG).stops == ["holder"]
    assert site.run(MINUTE).starts == ["debug"]
    assert site.gpu_seconds("over") > 0


@pytest.mark.parametrize(
    "change", [{"gpus": 3}, {"gpus": 0, "cpus": 64}, {"min_runtime": 16 * MINUTE}, {"group": "g1"}]
)
def test_other_jobs_are_not_debug_jobs(site, change):
    site.running("holder", "under", gpus=8)
    assert site.submit("ordinary", **(DEBUG | change)).stops == []


def test_a_debug_job_leaves_gangs_and_protections_alone():
    site = Lab(nodes=3)
    site.running("gang", "under", gpus=8, replicas=2)
    site.running("protected", "under", gpus=8, protected_for=HOUR)
    assert site.submit("debug", **DEBUG).stops == []


def test_a_person_has_two_debug_jobs_at_a_time(site):
    for number in range(8):
        site.running(f"holder{number}", "under")
    for number in range(3):
        site.queue(f"debug{number}", **DEBUG)
    assert site.run(MINUTE).starts == ["debug0", "debug1"]


def test_a_leaf_that_floods_the_lane_gains_only_its_allowance():
    site = Lab(shares={"honest": 7, "flood": 1})
    site.used("flood", 2000)
    for number in range(8):
        site.running(f"honest{number}", "honest")
        site.queue(f"backlog{number}", "honest")
    for number in range(2000):
        site.queue(
            f"debug{number}",
            "flood",
            owner=f"person{number % 9}",
            min_runtime=15 * MINUTE,
            runtime=MINUTE * 15,
        )
    site.run(DAY)
    allowance = 0.1 * 168 * 3600
    assert allowance * 0.9 < site.gpu_seconds("flood") <= allowance + 15 * 60
