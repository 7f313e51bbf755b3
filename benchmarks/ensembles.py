"""Measures ensembles on this machine, beside other tools.

python benchmarks/ensembles.py [PART ...]

Dask, Parsl and HyperQueue are measured if RIVALS names a Python that has the packages of benchmarks/requirements.txt.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import psutil

import allot
from support.sites import until
from support.sizes import ARGUMENTS, sized

CORES, ROUNDS = len(os.sched_getaffinity(0)), sized(3, 1)
RIVALS = os.environ.get("RIVALS")


def start(folder: Path, commands: list, *flags: object) -> subprocess.Popen:
    lines = (json.dumps({"id": number, "command": command}) for number, command in enumerate(commands))
    (folder / "tasks.jsonl").write_text("\n".join(lines))
    words = [
        sys.executable,
        "-m",
        "allot",
        "ensemble",
        "run",
        "tasks.jsonl",
        "--local",
        "--out",
        "out",
        *map(str, flags),
    ]
    return subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL)


def spans_in(folder: Path) -> list[tuple[float, float, str]]:
    rows = [json.loads(line) for line in (folder / "out" / "results.jsonl").open()]
    assert {row["exit_code"] for row in rows} == {0}
    times = ([datetime.fromisoformat(row[end]).timestamp() for end in ("started_at", "ended_at")] for row in rows)
    return [(*span, row["node"]) for span, row in zip(times, rows, strict=True)]


def run(commands: list, *flags: object) -> tuple[float, float, list]:
    """Runs an ensemble. Returns its whole time, that from the first start to the last end, and each task's
    span.
    """
    with tempfile.TemporaryDirectory() as folder:
        running, began = start(Path(folder), commands, *flags), time.perf_counter()
        assert running.wait() == 0
        whole, spans = time.perf_counter() - began, spans_in(Path(folder))
    assert len(spans) == len(commands)
    return whole, max(span[1] for span in spans) - min(span[0] for span in spans), spans


def rival(tool: str, work: str, tasks: int) -> float:
    python = sys.executable if tool in ("allot", "process_pool") else RIVALS
    env = os.environ | {"PATH": f"{Path(python).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        words = [python, Path(__file__).resolve().parent / "support/ensemble_rivals.py", tool, work, str(tasks)]
        return float(subprocess.run(words, cwd=folder, env=env, capture_output=True, check=True).stdout.split()[-1])


def show_medians(rounds: list[dict[str, float]]) -> None:
    for name in rounds[0]:
        rates = [each[name] for each in rounds]
        print(f"  {name:<36}{statistics.median(rates):>8,.0f}/s  ({min(rates):,.0f} to {max(rates):,.0f})", flush=True)


def commands(tasks: int = sized(5000, 10)) -> None:
    def one_round() -> dict[str, float]:
        began = time.perf_counter()
        subprocess.run(["xargs", f"-P{CORES}", "-n1", "/bin/true"], input=b"x\n" * tasks, check=True)
        rates = {"xargs": tasks / (time.perf_counter() - began)}
        whole, working, _ = run([["/bin/true"]] * tasks)
        rates |= {"allot, the whole command": tasks / whole, "allot, once started": tasks / working}
        return rates | {tool: rival(tool, "spawn_true", tasks) for tool in ("hyperqueue", "parsl", "dask") if RIVALS}

    if not RIVALS:
        print("Not measured: Dask, Parsl and HyperQueue. Set RIVALS to a Python that has benchmarks/requirements.txt.")
    print(f"{tasks:,} times /bin/true")
    show_medians([one_round() for _ in range(ROUNDS)])


def functions() -> None:
    print("empty functions, each by its own submit (Dask: by one map)")
    sizes = {"allot": 50_000, "process_pool": 20_000} | ({"parsl": 5000, "dask": 5000} if RIVALS else {})
    sizes = sized(sizes, {"allot": 10, "process_pool": 10})  # The others are slow to start, and `commands` runs them.
    show_medians([{tool: rival(tool, "nothing", size) for tool, size in sizes.items()} for _ in range(ROUNDS)])


def occupancy() -> None:
    for nodes, cpus in ((1, CORES), sized((4, 8), (2, 1))):
        _, working, spans = run(
            [["sleep", "0.1"]] * (sized(100, 2) * nodes * cpus), "--replicas", nodes, "--cpus", cpus, "--fan-out", 2
        )
        held, slept = (total / working / nodes / cpus for total in (sum(b - a for a, b, _ in spans), 0.1 * len(spans)))
        print(
            f"sleep 0.1 on {nodes}x{cpus} slots: busy {held:.1%}, or {slept:.1%} without starting the program",
            flush=True,
        )


def square(number: int) -> int:
    return number * number


def squares(tasks: str) -> None:
    with allot.Executor() as executor:
        began, count = time.perf_counter(), int(tasks)
        assert sum(executor.map(square, range(count))) == (count - 1) * count * (2 * count - 1) // 6
        rate, peak = count / (time.perf_counter() - began), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{count:>9,} functions: {rate:,.0f}/s, and the root's process peaked at {peak / 1e6:.0f} MB", flush=True)


def million() -> None:
    for tasks in sized([100_000, 1_000_000, 100_000], [100]):
        subprocess.run([sys.executable, __file__, f"squares={tasks}"], check=True)


def slow_branch(tasks: int = sized(1760, 16)) -> None:
    """Two of four nodes, which share a manager, take ten times as long. A task knows its node by its GPU."""
    script = ["sh", "-c", "case $CUDA_VISIBLE_DEVICES in slow*) exec sleep 1;; *) exec sleep 0.1;; esac"]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(
        f"{speed}{number}" for speed in ("slow", "fast") for number in range(8)
    )
    layout, ideal = ("--replicas", 4, "--gpus", 4, "--cpus", 4, "--fan-out", 2, "--task-gpus", 1), tasks / (8 + 80)
    for routing, stealing in (("partition", "--no-steal"), ("partition", "--steal"), ("least-loaded", "--steal")):
        _, working, _ = run([script] * tasks, *layout, "--routing", routing, stealing)
        print(
            f"a slow branch, {routing} {stealing}: {working:.1f} s, {working / ideal - 1:.1%} over the ideal",
            flush=True,
        )
    del os.environ["CUDA_VISIBLE_DEVICES"]


def repair(tasks: int = sized(1600, 120), step: float = 0.1) -> None:
    script = ["sh", "-c", "echo $ALLOT_TASK_ID >> starts; exec sleep 0.1"]
    with tempfile.TemporaryDirectory() as name:
        running = start(folder := Path(name), [script] * tasks, "--replicas", 4, "--cpus", sized(4, 1), "--fan-out", 2)
        until((folder / "starts").exists)
        time.sleep(sized(4, 0.2))
        next(each for each in psutil.Process(running.pid).children(True) if each.name() == "allot-manager").kill()
        killed_at = time.time()
        assert running.wait() == 0
        spans, starts = spans_in(folder), Counter((folder / "starts").read_text().split())

    def busy(first: float, last: float) -> float:
        return sum(max(0, min(end, last) - max(begin, first)) for begin, end, _ in spans) / (last - first)

    usual, after = (
        busy(killed_at - 2, killed_at),
        [busy(killed_at + n * step, killed_at + (n + 1) * step) for n in range(30)],
    )
    dip = max((n + 1 for n, level in enumerate(after) if level < 0.95 * usual), default=0) * step
    print(f"a manager killed: {sum(starts.values()) - tasks} tasks started twice; {usual:.1f} slots were busy before,")
    print(f"  at least {min(after):.1f} in each {step} s after, and 95% of the usual from {dip:.1f} s on", flush=True)


if __name__ == "__main__":
    for part in ARGUMENTS or ["commands", "functions", "occupancy", "million", "slow_branch", "repair"]:
        name, *arguments = part.split("=")
        globals()[name](*arguments)
