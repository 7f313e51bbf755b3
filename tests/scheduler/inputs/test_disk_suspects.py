"""A job that takes the last of a nearly full disk is excused once."""

from allot_core.model.endings import Ending, EndingKind
from allot_protocol.wire.messages import FaultReport, HealthReport
from allot_scheduler.scheduler import Scheduler
from tests.scheduler.in_process import in_process_site


def test_a_job_that_fills_a_second_disk_fails_and_reaches_no_third_also_after_a_restart(database, tmp_path):
    with in_process_site(database, tmp_path, Scheduler, {"budgets": [{"name": "a"}]}) as site:
        for name in ("n1", "n2", "n3"):
            site.add_node(name)
        job = site.submit(budget="a", retries=3)
        site.settle()
        for number in (1, 2):
            (agent,) = (each for each in site.agents.values() if (job, number, 0) in each.running)
            full = FaultReport(
                check="disk", detail="full", cure="reboot", harm="possible", gpus=[], suspects=[(job, number)]
            )
            agent.extras = {"health": HealthReport(slate=0, faults=[full], foreign=[])}
            agent.end((job, number, 0), Ending(EndingKind.EXITED, site.now, 1))
            site.settle()
            site.restart()
            site.settle()
        ended = site.job(job)
    assert (ended["state"], [each["outcome"] for each in ended["attempts"]]) == ("failed", ["lost", "failed"])
    assert "It filled a disk of n2, as its attempt 1 had filled one: full." in ended["message"]
