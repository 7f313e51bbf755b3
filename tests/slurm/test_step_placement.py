"""Where steps run and when they end, on simulated time."""

import random
import signal

import pytest

from allot_agent.steps.daemon.pmi import process_mapping
from allot_agent.steps.server.placement import NeverFitsError, place, settle
from allot_agent.steps.server.scheduler import StepScheduler
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import NodeInfo, OfClient, OfStep, Shape, Share

NODES = [NodeInfo(0, "a", 6, 4, 1000), NodeInfo(1, "b", 2, 4, 1000), NodeInfo(2, "c", 4, 4, 1000)]


@pytest.mark.parametrize(
    ("asked", "ranks"),
    [
        ({}, {"a": [0], "b": [1], "c": [2]}),
        ({"ntasks": 4}, {"a": [0, 1, 2, 3]}),
        ({"ntasks": 9, "max_nodes": 3}, {"a": [0, 1, 2, 3], "b": [4, 5], "c": [6, 7, 8]}),
        ({"ntasks": 6, "max_nodes": 3, "usual_cpus_per_task": 2}, {"a": [0, 1, 2], "b": [3], "c": [4, 5]}),
        ({"ntasks": 7, "max_nodes": 3, "usual_cpus_per_task": 2}, {"a": [0, 1, 2], "b": [3, 4], "c": [5, 6]}),
        ({"ntasks": 7, "max_nodes": 3, "distribution": "cyclic"}, {"a": [0, 3, 6], "b": [1, 4], "c": [2, 5]}),
        (
            {"ntasks": 7, "max_nodes": 3, "distribution": "plane", "plane": 2},
            {"a": [0, 1, 6], "b": [2, 3], "c": [4, 5]},
        ),
        ({"nodelist": ["c", "a", "c"], "ntasks": 3, "distribution": "arbitrary"}, {"a": [1], "c": [0, 2]}),
        ({"max_nodes": 3, "exclude": ["a"]}, {"b": [0], "c": [1]}),
        ({"ntasks": 3, "min_nodes": 1, "relative": 1}, {"c": [0, 1, 2]}),
        ({"gpus": 4, "gpus_per_task": 2, "min_nodes": 1}, {"a": [0, 1]}),
    ],
)
def test_tasks_are_dealt_out(asked, ranks):
    assert {share.name: share.ranks for share in place(settle(Shape(**asked), NODES), NODES, [])} == ranks


def test_steps_never_share_a_cpu_or_a_gpu_and_get_what_they_ask():
    chance, held, placed = random.Random(3), [], 0
    numbers = ("ntasks", "min_nodes", "ntasks_per_node", "cpus_per_task", "gpus", "gpus_per_node", "gpus_per_task")
    for _ in range(3000):
        asked = {name: chance.randint(1, 4) for name in numbers if chance.random() < 0.3}
        asked |= {"exact": chance.random() < 0.8, "mem": chance.choice([0, 400]), "plane": 2}
        try:
            shape = settle(Shape(**asked, distribution=chance.choice([None, "cyclic", "plane"])), NODES)
        except NeverFitsError:
            continue
        if not (shares := place(shape, NODES, [share for step in held for share in step])):
            held.pop(chance.randrange(len(held)))
            continue
        held.append(shares)
        placed += 1
        ranks = sorted(rank for share in shares for rank in share.ranks)
        assert ranks == list(range(shape.ntasks or len(ranks)))
        assert len(shares) == (shape.min_nodes or len(shares))
        assert sum(len(share.gpus) for share in shares) >= (shape.gpus or 0)
        for share in shares:
            assert 0 < len(share.ranks) <= min(len(share.cpus) // shape.cpus_per_task, shape.ntasks_per_node or 99)
            assert len(share.gpus) >= max(shape.gpus_per_node or 0, len(share.ranks) * (shape.gpus_per_task or 0))
        for kind in ("cpus", "gpus"):
            taken = [(share.node, each) for step in held for share in step for each in getattr(share, kind)]
            assert len(taken) == len(set(taken))
    assert placed > 500


@pytest.mark.parametrize(
    ("ranks", "mapping"),
    [
        ([[0, 1], [2, 3], [4]], "(0,2,2),(2,1,1)"),
        ([[0, 2, 4], [1, 3]], "(0,2,1)"),
        ([[0, 2, 3], [1]], "(0,2,1),(0,1,2)"),
    ],
)
def test_mpich_is_told_which_ranks_share_a_node(ranks, mapping):
    assert process_mapping([Share(n, "", own, [], [], 0) for n, own in enumerate(ranks)]) == f"(vector,{mapping})"


class Job:
    def __init__(self, joined=2):
        self.sent, self.states = [], []
        self.scheduler = StepScheduler(
            ["a", "b"], 29500, {}, "", lambda *sent: self.sent.append(sent), lambda step: self.states.append(step.state)
        )
        for node in NODES[:joined]:
            self.scheduler.handle(node.node, node, 0)

    def srun(self, name, **request):
        start = wire.StartStep(name=name, shape=Shape(), programs=[wire.Program([b"x"])], **request)
        self.scheduler.handle(0, OfClient(name, start), 0)

    def signals(self):
        inner = [(node, message.message) for node, message in self.sent if isinstance(message, OfStep)]
        return [(node, each.number) for node, each in inner if isinstance(each, wire.Cancel | wire.Signal)]


def test_a_step_past_its_time_is_stopped_and_then_killed():
    (job := Job()).srun("slow", time_limit=60)
    for now, number in ((59, None), (60, signal.SIGTERM), (89, None), (90, signal.SIGKILL)):
        job.sent.clear()
        job.scheduler.advance(now)
        assert job.signals() == ([(0, number), (1, number)] if number else [])
    for node in (0, 1):
        job.scheduler.handle(node, OfStep(0, None), 91)
    assert job.states == ["running", "timeout"]


def test_a_step_waits_for_a_silent_node_until_the_site_stops_the_job():
    (job := Job()).srun("first")
    job.scheduler.handle(0, OfStep(0, None), 5)
    job.sent.clear()
    assert (job.scheduler.give_up_on(1), job.sent, job.states) == (False, [], ["running"])
    job.scheduler.handle(0, wire.Stopping("NODE FAILURE"), 600)
    assert job.scheduler.give_up_on(1)
    assert (0, OfClient("first", wire.StepEnded(137))) in job.sent
    assert job.states == ["running", "cancelled"]
    assert (1, wire.Revoked("NODE FAILURE")) in job.sent


def test_a_request_is_refused_in_time_if_a_node_never_joins():
    (job := Job(joined=1)).srun("patient")
    job.srun("hasty", patience=1)
    job.scheduler.handle(0, OfClient("salloc", wire.Hold()), 0)
    for now, refused in ((4, []), (5, ["hasty"]), (59, []), (60, ["patient", "salloc"])):
        job.sent.clear()
        job.scheduler.advance(now)
        assert [each.client for _, each in job.sent] == refused
        assert all("b cannot reach a on TCP port 29500" in each.message.reason for _, each in job.sent)


def test_an_allocation_ends_with_its_holder():
    (job := Job()).scheduler.handle(0, OfClient("salloc", wire.Hold()), 0)
    job.srun("step")
    job.scheduler.handle(0, OfClient("step", wire.Release(0)), 1)
    assert job.scheduler.exit_code is None
    job.scheduler.handle(0, OfClient("salloc", None), 2)
    assert (job.scheduler.exit_code, job.signals()) == (1, [(0, signal.SIGKILL), (1, signal.SIGKILL)])
