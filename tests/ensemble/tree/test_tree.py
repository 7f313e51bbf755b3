"""The real root, managers and workers, on simulated time."""

import random

import pytest

from allot_ensemble.errors import EnsembleError
from allot_ensemble.simulation import Cost, CostModel
from allot_ensemble.tasks import Ending, Task
from allot_ensemble.tree.layout import lay_out
from allot_ensemble.tree.policies import ORDERS, ROUTINGS
from allot_ensemble.tree.settings import Settings
from tests.ensemble.bench import Bench


@pytest.mark.parametrize(
    ("nodes", "fan_out", "depth", "height"),
    [(1, 32, None, 1), (32, 32, None, 1), (33, 32, None, 2), (8192, 32, None, 3), (8192, 32, 1, 1), (5, 2, None, 3)],
)
def test_depth_follows_from_the_nodes_and_the_fan_out(nodes, fan_out, depth, height):
    root = lay_out(nodes, fan_out, depth)
    places = [place for _, _, place in root.below()]
    managers = [place for place in places if place.children]
    assert root.height == height
    assert [place.home for place in places if not place.children] == list(range(nodes))
    assert len({place.home for place in managers}) == len(managers)
    assert all(place.home in place.nodes for place in managers)
    assert depth or all(len(place.children) <= fan_out for place in (root, *managers))


@pytest.mark.parametrize(
    ("order", "expected"),
    [("fifo", "abcd"), ("largest", "cbad"), ("longest", "dbac"), ("shortest", "cabd")],
)
def test_orders(order, expected):
    bench = Bench(cpus=5, gpus=1, order=order)
    bench.submit("a", 20, cpus=3)
    bench.submit("b", 30, cpus=4)
    bench.submit("c", 10, cpus=3, gpus=1)
    bench.submit("d", 1, cpus=3, estimate=None)
    bench.finish()
    assert "".join(run.id for run in bench.runs) == expected


@pytest.mark.parametrize(
    ("routing", "nodes"), [("round-robin", [1, 2, 0]), ("partition", [1, 2, 0]), ("least-loaded", [1, 2, 1])]
)
def test_routings(routing, nodes):
    bench = Bench(nodes=3, cpus=4, routing=routing)
    bench.until(1)
    bench.root.machine.children.with_room = dict.fromkeys(bench.root.machine.children.all)
    bench.submit("wide", 100, cpus=3)
    bench.submit("t", 100, count=3)
    bench.finish()
    assert [bench.started(f"t{number}")[0].node for number in range(3)] == nodes


def test_a_policy_is_named_by_its_import_path(tmp_path, monkeypatch):
    (tmp_path / "backwards.py").write_text("class ById:\n def key(self, task): return -int(task.id[1:])")
    monkeypatch.chdir(tmp_path)
    bench = Bench(order="backwards:ById")
    bench.submit("t", count=3)
    bench.finish()
    assert [run.id for run in bench.runs] == ["t2", "t1", "t0"]
    with pytest.raises(EnsembleError, match=r"backwards:ById is no routing. Give it a method `choose`"):
        Settings(routing="backwards:ById").check()


def test_a_policy_is_named_by_its_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0")
    (info / "entry_points.txt").write_text("[allot.ensemble_routing]\nlast = last_branch:Last")
    (tmp_path / "last_branch.py").write_text("class Last:\n def choose(self, task, room, every): return every[-1]")
    monkeypatch.syspath_prepend(tmp_path)
    bench = Bench(nodes=3, routing="last", steal=False)
    bench.submit("t", count=5)
    bench.finish()
    assert {run.node for run in bench.runs} == {2}
    with pytest.raises(EnsembleError, match=r"no routing 'lost'. Choose among round-robin, .*, last, or name a class"):
        Settings(routing="lost").check()


@pytest.mark.parametrize("big", [{"cpus": 4}, {"cpus": 4, "nodes": 2}, {"cpus": 4, "nodes": 4}, {"gpus": 2, "cpus": 3}])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_big_task_does_not_starve_behind_small_ones(big, depth):
    bench, draw = Bench(nodes=4, cpus=4, gpus=2, depth=depth), random.Random(1)
    for number in range(2000):
        bench.submit(f"small{number}", draw.uniform(5, 15))
        if number == 40:
            bench.submit("big", 10, **big)
    bench.finish()
    assert bench.started("big")[0].at < 100 < bench.makespan / 10


@pytest.mark.parametrize("big", [{"cpus": 8}, {"cpus": 4, "nodes": 2}])
def test_a_row_of_big_tasks_is_not_left_to_the_end(big):
    bench, draw = Bench(nodes=32, cpus=8), random.Random(1)
    for number in range(6000):
        bench.submit(f"small{number}", draw.uniform(5, 15))
        if number == 300:
            bench.submit("big", 1000, count=20, **big)
    bench.finish()
    assert max(run.at for run in bench.runs if run.id.startswith("big")) < 60


def test_a_row_of_gangs_that_was_passed_is_not_sent_all_at_once():
    bench, most = Bench(nodes=4, cpus=4), 0
    bench.submit("long", 1000, count=4, cpus=3)
    bench.submit("gang", 10, count=200, nodes=2, cpus=2)
    bench.submit("small", 10, count=400)
    for second in range(1, 200):
        bench.until(second)
        most = max(most, sum(len(branch.given) for branch in bench.root.machine.children.all))
    assert any(task.rank == 0 for branch in bench.root.machine.children.all for task in branch.given.values())
    assert most < 20


def test_a_long_task_does_not_starve_while_shorter_ones_keep_coming():
    bench = Bench(order="shortest")
    bench.submit("first", 5)
    bench.submit("long", 100)
    for second in range(300):
        bench.until(second)
        bench.submit(f"short{second}", 1.5)
    bench.finish()
    assert bench.started("long")[0].at < 100


def test_tasks_without_gpus_use_the_cores_that_those_with_them_leave():
    bench = Bench(nodes=2, cpus=8, gpus=1, depth=2)
    bench.submit("gpu", 100, count=20, gpus=1)
    bench.submit("cpu", 10, count=1000)
    bench.finish()
    assert bench.makespan < 1001


def test_short_tasks_are_queued_ahead_and_long_ones_are_not():
    def most_held(seconds):
        bench, most = Bench(nodes=2, cpus=4), 0
        bench.submit("t", seconds, count=5000)
        for step in range(1, 300):
            bench.until(step * seconds)
            most = max(most, len(bench.root.machine.children.all[0].given))
        return most

    assert most_held(100) <= 5
    assert 40 < most_held(0.01) < 200


@pytest.mark.slow
def test_short_tasks_travel_in_batches_and_keep_the_cores_busy():
    bench = Bench(nodes=4, cpus=8, depth=2, costs=CostModel(latency=0.005))
    for number in range(20_000):
        bench.submit(f"t{number}", 0.05 + number % 11 / 100)
    bench.finish()
    assert bench.root.messages < 20_000 / 3
    assert bench.makespan < 20_000 * 0.1 / 32 / 0.98


@pytest.mark.slow
def test_a_big_branch_reports_in_batches_though_nothing_is_queued_in_it():
    bench, draw = Bench(nodes=64, cpus=32, fan_out=2), random.Random(1)
    for number in range(6000):
        bench.submit(f"t{number}", draw.uniform(1, 3))
    bench.finish()
    assert bench.root.messages < 6000 / 6


@pytest.mark.parametrize("routing", ROUTINGS)
def test_an_idle_branch_takes_from_a_slow_one(routing):
    def makespan(steal):
        bench = Bench(nodes=4, cpus=4, depth=2, routing=routing, steal=steal)
        bench.slowness = {0: 10, 1: 10}
        bench.submit("t", 0.1, count=4000)
        bench.finish()
        assert not bench.repeated
        return bench.makespan / (4000 * 0.1 / 8.8)

    assert makespan(steal=True) < 1.05
    assert routing != "partition" or makespan(steal=False) > 5


@pytest.mark.parametrize("needs", [{}, {"gpus": 1}])
def test_long_tasks_that_were_queued_after_short_ones_are_recalled_through_managers(needs):
    def makespan(steal):
        bench = Bench(nodes=8, cpus=2, gpus=2, fan_out=2, steal=steal)
        bench.slowness = dict.fromkeys(range(4), 30)
        bench.submit("short", 0.001, count=8000, **needs)
        bench.until(3)
        bench.slowness = dict.fromkeys(range(4, 8), 100)
        bench.submit("long", 10, count=160, **needs)
        bench.finish()
        return bench.makespan

    assert makespan(steal=True) <= 1010 < makespan(steal=False) / 2


def test_a_gang_starts_together_under_the_lowest_manager_that_has_enough():
    bench = Bench(nodes=8, cpus=2, gpus=2, fan_out=2)
    bench.submit("pair", 50, nodes=2, cpus=2)
    bench.submit("four", 10, nodes=4, cpus=2, gpus=1)
    bench.submit("all", 10, nodes=8)
    outcomes = bench.finish()
    pair, four, everything = (bench.started(name) for name in ("pair", "four", "all"))
    assert len({run.node // 2 for run in pair}) == len({run.node // 4 for run in four}) == 1
    assert max(run.at for run in four) < 1
    assert all(50 < run.at < 51 for run in everything)
    (first,) = (run for run in everything if run.slot.task.rank == 0)
    assert {run.slot.meeting.address for run in everything} == {f"node-{first.node}"}
    assert sorted(part.node for part in outcomes["all"].parts) == list(range(8))


def test_a_gang_ends_with_its_first_failure_and_is_retried_as_a_whole():
    bench = Bench(nodes=3, depth=2)
    bench.submit("gang", 100, exit_codes=[3, 4], nodes=3, retries=1)
    outcome = bench.finish()["gang"]
    assert (outcome.result.exit_code, outcome.task.tries, len(bench.runs)) == (4, 1, 6)
    assert max(part.ended_at for part in outcome.parts) < 21


def test_gangs_are_not_queued_behind_a_long_task_while_other_nodes_are_free():
    bench = Bench(nodes=4, cpus=4)
    bench.submit("long", 1000)
    bench.submit("short", 0.01, count=2000)
    bench.submit("gang", 1, count=20, nodes=2, cpus=4)
    assert max(each.result.ended_at for name, each in bench.finish().items() if name != "long") < 30


def test_a_gang_runs_again_if_it_failed_because_one_of_its_workers_died():
    bench = Bench(nodes=2)
    bench.submit("gang", 100, exit_codes=[1], nodes=2)
    bench.until(1)
    (victim,) = (worker for worker in bench.workers if any(slot.task.rank == 0 for slot in worker.running.values()))
    bench.at(bench.started("gang")[0].at + 10.00005, victim.kill)
    assert (bench.finish()["gang"].result.exit_code, len(bench.runs)) == (0, 4)


def test_below_the_root_room_is_kept_at_once_for_a_task_that_is_passed():
    bench = Bench(nodes=4, cpus=8, depth=2)
    bench.submit("first", 10, count=32)
    bench.until(1)
    manager = bench.managers[0].machine
    manager.backlog.add([Task("big", b"", 1000, cpus=8), Task("small", b"", 1001)], 0)
    for branch in manager.children.all:
        manager.children.take_back(branch, next(iter(branch.given)))
    sent = [task.id for _, batch in manager.batches(1) for task in batch.tasks]
    assert (sent, [task.id for branch in manager.children.all for task in branch.reserved]) == (["small"], ["big"])


def test_a_fault_in_a_policy_is_told_as_such():
    with pytest.raises(
        EnsembleError, match=r"order tests.ensemble.tree.test_tree:Broken raised KeyError.* task a, in .*py, line"
    ):
        Bench(order="tests.ensemble.tree.test_tree:Broken").submit("a")


class Broken:
    def key(self, task):
        return {}[task.id]


def test_retries_end_with_the_first_success():
    bench = Bench()
    bench.submit("flaky", exit_codes=[1, 1], retries=5)
    bench.submit("broken", exit_codes=[1, 2, 3], retries=1)
    outcomes = bench.finish()
    assert [(each.result.exit_code, each.task.tries) for each in map(outcomes.get, ("flaky", "broken"))] == [
        (0, 2),
        (2, 1),
    ]


def test_the_death_of_managers_restarts_no_task():
    bench = Bench(nodes=8, cpus=2, fan_out=2)
    bench.submit("gang", 30, nodes=3)
    bench.submit("t", 0.3, count=2000)
    for second, manager in enumerate(bench.managers * 3):
        bench.until(second + 1.01)
        manager.kill()
    bench.finish()
    assert not bench.repeated
    assert bench.makespan < (2000 * 0.3 + 90) / 16 + 1


def test_only_the_tasks_of_a_dead_worker_run_again():
    bench = Bench(nodes=4, cpus=2, depth=2)
    bench.submit("t", 10, count=16)
    bench.until(15)
    doomed = {slot.task.id for slot in bench.workers[2].running.values()}
    bench.workers[2].kill()
    assert all(outcome.result.has_succeeded for outcome in bench.finish().values())
    assert bench.repeated == doomed
    assert len(doomed) == 2


def test_a_task_that_kills_its_worker_each_time_fails_alone():
    bench = Bench(cpus=4)
    start = bench.behaviour

    def behaviour(slot, node):
        if slot.task.id == "poison":
            bench.at(bench.now + 1, bench.workers[node].kill)
        return start(slot, node)

    bench.behaviour = behaviour
    bench.submit("poison", 10)
    bench.submit("t", 10, count=12)
    failed = {name: each.result.ending for name, each in bench.finish().items() if not each.result.has_succeeded}
    assert failed == {"poison": Ending.CRASHED}
    assert len(bench.started("poison")) == 3


@pytest.mark.parametrize("seed", range(150))
def test_every_task_has_one_outcome_whatever_dies(seed):
    draw = random.Random(seed)
    nodes, cpus, gpus, kills_workers = draw.randint(1, 9), draw.randint(1, 4), draw.randint(0, 2), seed % 2
    cost = Cost(draw.choice([0, 1e-4, 3e-3]), 1e-5)
    bench = Bench(
        *(nodes, cpus, gpus, CostModel(cost, cost, cost, draw.choice([1e-4, 0.02]))),
        order=draw.choice([*ORDERS]),
        routing=draw.choice([*ROUTINGS]),
        fan_out=draw.choice([2, 3, 32]),
        steal=draw.random() < 0.8,
    )
    for step in range(60):
        bench.until(bench.now + draw.expovariate(5))
        width = draw.randint(1, nodes) if draw.random() < 0.2 else 1
        needs = {"cpus": draw.choice([1, draw.randint(1, cpus)]), "gpus": draw.randint(0, gpus), "nodes": width}
        bench.submit(f"t{step}-", draw.choice([0.002, 0.05, 0.7]), count=draw.randint(1, 8), **needs)
        victim = draw.choice(bench.managers + bench.workers)
        is_spared = draw.random() < 0.5 or (victim in bench.workers and not kills_workers)
        victim.reconnect() if is_spared else victim.kill()
    outcomes = bench.finish()
    assert all(each.result.has_succeeded or each.task.crashes >= 2 for each in outcomes.values())
    assert kills_workers or {name for name in bench.repeated if outcomes[name].task.nodes == 1} == set()
    for parent in (bench.root, *bench.managers):
        assert [(each.given, each.load, each.claimed_gpus) for each in parent.machine.children.all] == [
            ({}, 0, 0)
        ] * len(parent.children)
