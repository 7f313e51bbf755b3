"""Measures how simulation time grows with ten times the jobs: over ten times as long, or on ten times the nodes."""

import time

from allot_sim.engine.world import simulate
from allot_sim.scenario.generate import generate
from support.sizes import sized

for nodes, days in sized([(16, 14), (16, 140), (160, 14)], [(2, 2)]):
    scenario, began = generate(1, nodes, days), time.process_time()
    simulate(scenario, "budget")
    print(f"{nodes} nodes, {days} days, {len(scenario.jobs):,} jobs: {time.process_time() - began:.1f} s", flush=True)
