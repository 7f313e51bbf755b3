"""Runs the real logic of an ensemble's tree on simulated time.

python benchmarks/ensemble_scale.py policies [SEED]   mixed tasks, each policy against the lower bound
python benchmarks/ensemble_scale.py check             measures what messages cost here, and compares with real runs
python benchmarks/ensemble_scale.py flat|tree COSTS [SECONDS]     8 million tasks, with the COSTS that `check` printed

Without arguments it runs all of them in turn.
"""

import math
import os
import random
import time
from functools import partial

import psutil

import allot
from allot_ensemble.simulation import Cost, CostModel, Simulation
from allot_ensemble.tasks import Allocation, Task
from allot_ensemble.tree.policies import ORDERS, ROUTINGS
from allot_ensemble.tree.settings import Settings
from support.sizes import ARGUMENTS, sized

LATENCY = 2e-4
"""This is the assumed time in seconds that a message takes from one host to another."""


def policies(seed: str = "1") -> None:
    allocation, draw = Allocation(sized(64, 2), 32, 0), random.Random(int(seed))
    sizes = draw.choices([1, 2, 4, 8, 16], [80, 8, 6, 4, 2], k=sized(40_000, 100))
    seconds = [math.exp(draw.uniform(math.log(0.1), math.log(1500))) for _ in sizes]
    guesses = [each * draw.lognormvariate(0, 0.3) for each in seconds]
    bound = max(*seconds, sum(map(math.prod, zip(sizes, seconds, strict=True))) / allocation.nodes / allocation.cpus)
    print(f"The lower bound is {bound:,.0f} s. Over it:\n{'':10}{''.join(f'{name:>14}' for name in ROUTINGS)}")

    def excess(order: str, routing: str) -> float:
        world = Simulation(allocation, Settings(order, routing), lambda slot, _: (seconds[int(slot.task.id)], 0))
        world.add([Task(str(n), b"", cpus=cpus, estimate=guesses[n]) for n, cpus in enumerate(sizes)])
        world.run(lambda: len(world.root.outcomes) == len(sizes))
        return world.now / bound - 1

    for order in ORDERS:
        print(f"{order:10}{''.join(f'{excess(order, routing):>14.1%}' for routing in ROUTINGS)}", flush=True)


def processor_seconds() -> dict[str, float]:
    """Returns the CPU time of this process, of the managers, and of the workers with their interpreters."""
    spent = {"root": time.process_time(), "manager": 0.0, "worker": 0.0}
    for process in psutil.Process().children(recursive=True):
        spent["manager" if process.name() == "allot-manager" else "worker"] += sum(process.cpu_times()[:2])
    return spent


def measure_costs() -> CostModel:
    """Measures the CPU cost of a message and of a task in each kind of process.

    In batches, messages are too few to count. Sent one at a time, a task is two messages, and four for a manager.
    """

    def each_of(tasks: int, work) -> dict[str, float]:
        before = processor_seconds()
        work(tasks)
        return {kind: (spent - before[kind]) / tasks for kind, spent in processor_seconds().items()}

    with allot.Executor(nodes=4, cpus=1, fan_out=2) as executor:
        list(executor.map(abs, range(sized(1000, 10))))
        batched = each_of(sized(60_000, 200), lambda tasks: list(executor.map(abs, range(tasks))))
        alone = each_of(sized(4000, 20), lambda tasks: [executor.submit(abs, 1).result() for _ in range(tasks)])
    messages = {"root": 2, "manager": 4, "worker": 2}
    return CostModel(*(Cost(max(0, alone[kind] - batched[kind]) / messages[kind], batched[kind]) for kind in messages))


def simulate(allocation: Allocation, depth: int | None, costs: CostModel, tasks: int, length) -> Simulation:
    """Simulates the tasks. To save memory, the root is fed as it goes, and its outcomes are only counted."""
    world, left, done = Simulation(allocation, Settings(depth=depth), lambda *_: (length(), 0), costs), tasks, 0
    world.run()
    slots, world.began_at = allocation.nodes * allocation.cpus, world.now
    while done < tasks:
        world.add([Task("", b"") for _ in range(min(left, 2 * slots + 50_000))])
        left -= min(left, 2 * slots + 50_000)
        low = slots if left else -1
        world.run(lambda: world.root.machine.backlog.size < low or done + len(world.root.outcomes) == tasks)  # noqa: B023
        done += len(world.root.outcomes)
        world.root.outcomes.clear()
    return world


def check() -> str:
    costs = measure_costs()
    written = ",".join(f"{part * 1e6:.1f}" for cost in costs[:3] for part in cost)
    print("COSTS, in microseconds:", written)
    here = costs._replace(latency=5e-5, processors=len(os.sched_getaffinity(0)))
    print("workers depth  task   real   model")
    for workers, depth in sized([(2, 1), (4, 2), (8, 1), (16, 2), (32, 1), (64, 1), (64, 2)], [(2, 1)]):
        with allot.Executor(nodes=workers, cpus=1, depth=depth) as executor:
            executor.options(nodes=workers).submit(time.sleep, 0).result()
            for seconds in (0.1, 0.001):
                tasks = min(sized(20_000, 10), int(workers * 2 / seconds))
                began = time.perf_counter()
                list(executor.map(time.sleep, [seconds] * tasks))
                real = time.perf_counter() - began
                world = simulate(Allocation(workers, 1, 0), depth, here, tasks, lambda: seconds)  # noqa: B023
                model = world.now - world.began_at
                print(f"{workers:7}{depth:6}{seconds:6}{real:6.2f} s{model:6.2f} s {model / real - 1:+.0%}", flush=True)
    return written


def at_scale(depth: int | None, written_costs: str, seconds: str = "5", tasks: int = sized(8_000_000, 1000)) -> None:
    parts, draw, mean = [float(part) / 1e6 for part in written_costs.split(",")], random.Random(1), float(seconds)
    costs = CostModel(*(Cost(*parts[index : index + 2]) for index in (0, 2, 4)), LATENCY)
    allocation = Allocation(sized(8192, 16), 16, 0)
    world = simulate(allocation, depth, costs, tasks, lambda: draw.uniform(0.5 * mean, 1.5 * mean))
    took, root = world.now - world.began_at, world.root
    busy = tasks * mean / took / allocation.nodes / allocation.cpus
    print(f"Simulated, depth {root.place.height}: {took:,.0f} s; {busy:.1%} of the cores busy;")
    print(f"the root was {root.busy_seconds / took:.0%} busy, with {root.messages:,} messages")


if __name__ == "__main__":
    parts = {"policies": policies, "check": check, "flat": partial(at_scale, 1), "tree": partial(at_scale, None)}
    if ARGUMENTS:
        parts[ARGUMENTS[0]](*ARGUMENTS[1:])
    else:
        policies()
        measured = check()
        for shape in ("flat", "tree"):
            parts[shape](measured)
