"""Replays scenario folders under every policy, one after another, and prints a table for each.

python benchmarks/scenarios.py SCENARIO...
"""

import resource
import time
from pathlib import Path

from allot_sim.engine.world import SCHEDULERS, simulate
from allot_sim.reporting.headlines import HEADLINES
from allot_sim.reporting.metrics import summarise
from support.scenario_folders import named_scenarios
from support.sizes import ARGUMENTS


def measure(scenario, policy):
    began = time.process_time()
    history = simulate(scenario, policy)
    return time.process_time() - began, summarise(history)


for label, scenario in named_scenarios(map(Path, ARGUMENTS)):
    seconds, summaries = zip(*(measure(scenario, policy) for policy in SCHEDULERS), strict=True)
    print(f"| {label} |", " | ".join(SCHEDULERS), "|")
    for headline in HEADLINES:
        print(f"| {headline.name} |", " | ".join(map(headline.shown, summaries)), "|")
    print("| CPU seconds |", " | ".join(f"{each:.0f}" for each in seconds), "|")
    print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB\n", flush=True)
