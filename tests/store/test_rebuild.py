from hypothesis import Phase, given, settings

from allot_core.policy import HOUR, SECOND
from allot_core.schedule import schedule
from tests.core.histories import SITE, histories, play, seeded
from tests.core.lab import START
from tests.store.stored_lab import StoredLab


def decisions(plan, stops_before=()):
    return (
        [(a.job.id, a.number, a.reason, [(r.node, r.gpus) for r in a.replicas]) for a in plan.starts],
        {(a.job.id, a.stop) for a in plan.stops if a not in stops_before},
        [(p.job.id, p.nodes, p.start_by, p.firm, p.lane) for p in plan.promises],
    )


class ComparingLab(StoredLab):
    def plan(self):
        twin, stops_before = self.rebuilt(), list(self.site.plan.stops)
        plan = super().plan()
        assert decisions(schedule(twin, self.now)) == decisions(plan, stops_before)
        return plan


@settings(seeded(5), phases=[Phase.generate])
@given(histories)
def test_a_rebuilt_scheduler_decides_as_the_one_that_never_stopped(new_database, history):
    lab = ComparingLab(new_database(), **SITE)
    play(lab, history)
    lab.run(HOUR)


def test_a_protection_survives_a_restart_to_the_millisecond(database):
    lab = StoredLab(database, nodes=2, shares={"a": 1, "b": 1})
    lab.submit("1", "a", gpus=8, replicas=2, min_runtime=600 * SECOND)
    lab.submit("2", "b", gpus=8)
    lab.run(100 * SECOND)
    site = lab.rebuilt()
    assert schedule(site, START + 600 * SECOND - 1).stops == []
    assert [attempt.job.id for attempt in schedule(site, START + 600 * SECOND).stops] == ["1"]
