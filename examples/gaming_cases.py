"""Writes five small scenarios in which one team tries its luck, to compare under `priority` and `budget`.

    python examples/gaming_cases.py cases
    allot sim compare cases/squatting --policy priority --policy budget --out results/squatting

Two teams, `bold` and `plain`, have equal shares of 16 GPUs. `plain` just submits its work.
"""

import sys
from pathlib import Path

MINUTE, HOUR, DAY = 60, 3600, 86_400

SITE = """\
clusters:
  - {{name: main, nodes: 2, gpus_per_node: 8}}
budgets:
  - {{name: bold, share: 1}}
  - {{name: plain, share: 1}}
simulation: {{duration: {days}d, warmup: {warmup}d, stop_time: 10s, restart_cost: 2m}}
"""


def jobs(count, team, gpus, runtime, *, submit=0, min_runtime=HOUR, priority=0, people=1):
    return [(submit, f"{team}-{n % people}", team, gpus, runtime, min_runtime, priority) for n in range(count)]


def steady(days, submit=0):
    """Enough of `plain`'s four-hour jobs to fill the cluster."""
    return jobs(days * 24, "plain", 4, 4 * HOUR, submit=submit)


CASES = {
    # A job that never ends is slipped in while the team is just under its share.
    "squatting": (3, 0, [*jobs(1, "bold", 7, 99 * DAY), *jobs(1, "bold", 8, 99 * DAY), *steady(3, submit=MINUTE)]),
    # With the highest priority, `bold` takes each node that comes free, and goes beyond its share with it.
    "all-urgent": (3, 0, [*jobs(60, "bold", 6, 4 * HOUR, priority=9), *steady(3)]),
    "split-jobs": (3, 0, [*jobs(1200, "bold", 1, HOUR, people=8), *steady(3)]),
    "debug-flood": (3, 0, [*jobs(5000, "bold", 1, 15 * MINUTE, min_runtime=15 * MINUTE, people=8), *steady(3)]),
    # `plain` has had the cluster to itself for a week. Only the two days after that are measured.
    "burst": (9, 7, [*steady(9), *jobs(48, "bold", 4, 4 * HOUR, submit=7 * DAY)]),
}


def write(folder):
    for name, (days, warmup, rows) in CASES.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "site.yaml").write_text(SITE.format(days=days, warmup=warmup))
        lines = (",".join(map(str, (f"j{number}", *row))) for number, row in enumerate(rows, 1))
        header = "id,submit,user,budget,gpus,runtime,min_runtime,priority"
        (folder / name / "jobs.csv").write_text("\n".join([header, *lines, ""]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write(Path(sys.argv[1]))
