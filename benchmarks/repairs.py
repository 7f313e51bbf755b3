"""Compares `budget` with `priority` under simulated faults and maintenance.

The figures do not depend on the machine.
"""

from dataclasses import replace

from allot_core.base.policy import DAY, HOUR
from allot_sim.engine.world import simulate
from allot_sim.reporting.metrics import summarise
from allot_sim.scenario.generate import generate
from allot_sim.scenario.model import JobRequest, Maintenance, Scenario, SimulatedJob
from support.sizes import sized

NODES, DAYS, FAULTS, SEEDS = sized((32, 30, 40, (1, 2, 3)), (2, 2, 4, (1,)))


def with_drains(scenario: Scenario, drains: str) -> Scenario:
    simulation = scenario.site.simulation.model_copy(update={"drains": drains})
    return replace(scenario, site=scenario.site.model_copy(update={"simulation": simulation}), drains=())


def with_windows(scenario: Scenario, free_jobs: int) -> Scenario:
    """Adds a weekly maintenance window of two hours for the whole cluster, and free jobs that never end."""
    windows = [Maintenance(tuple(scenario.nodes), day * DAY + 9 * HOUR, 2 * HOUR) for day in (6, 13)]
    fillers = [JobRequest(f"filler{n}", 0, f"person{n % 8}", "", 1, 1, 0, True, 0) for n in range(free_jobs)]
    return replace(
        scenario, windows=windows, jobs=[*(SimulatedJob(job, "free", 99 * DAY) for job in fillers), *scenario.jobs]
    )


def main() -> None:
    for policy, drains in (("budget", "stop"), ("priority", "wait"), ("priority", "stop")):
        for seed in SEEDS:
            scenario = with_drains(generate(seed, NODES, DAYS, FAULTS), drains)
            print(policy, f"drains={drains} seed={seed}", summarise(simulate(scenario, policy))["repairs"], flush=True)
    for policy, free_jobs in (("budget", 8 * NODES), ("budget", 0), ("priority", 8 * NODES)):
        scenario = with_windows(with_drains(generate(SEEDS[0], NODES, sized(14, 7)), "stop"), free_jobs)
        print(policy, f"{free_jobs} free jobs", summarise(simulate(scenario, policy))["maintenance"], flush=True)


if __name__ == "__main__":
    main()
