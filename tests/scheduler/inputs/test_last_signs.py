import pytest

from allot_core.base.policy import DAY, MINUTE
from allot_protocol.base.units import to_datetime
from allot_scheduler.scheduler import Scheduler
from tests.harness import moment
from tests.scheduler.in_process import Agent, in_process_site


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_an_attempt_that_its_node_has_forgotten_is_charged_until_it_was_last_known_to_run(database, tmp_path):
    """As after the restore of a day-old backup."""
    with in_process_site(database, tmp_path, Scheduler) as site:
        site.add_node("n1")
        job = site.submit()
        site.settle()
        site.now += MINUTE // 4
        site.settle()
        last_heard, site.agents["n1"] = site.now, Agent(site.agents["n1"].token)
        site.now += DAY
        site.restart()
        site.settle()
        lost = site.job(job)["attempts"][0]
        assert (lost["outcome"], moment(lost["ended_at"])) == ("lost", to_datetime(last_heard).timestamp())
