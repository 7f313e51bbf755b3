"""Measures how CPU time and memory grow with ten times the input, for each kind of file and for a large sweep."""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from allot.cli.jobs.sweep_tables import read_table
from allot_ensemble.task_files import TaskFile
from allot_protocol.files.yaml_files import read_file
from allot_protocol.jobs.groups import Sweep
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.settings.series_files import SeriesFile, read_series
from allot_sim.scenario.files import read_scenario
from allot_sim.slurm.sacct import Clock, read_sacct
from support.sites import Rest, allot_up, until
from support.sizes import ARGUMENTS, sized

COMMAND = ["python", "train.py", "--data", "{path}", "--seed", "{seed}"]
START = datetime(2026, 1, 1, tzinfo=UTC)
EACH_KIND = sized(1000, 2)
"""The sweep waits for this many jobs to succeed, as many to fail, and as many to end."""
SITE = "clusters: [{name: main, nodes: 1}]\nbudgets: [{name: a}]\n"


def read_sweep(path):
    columns, rows = read_table(path, COMMAND)
    return Sweep(job={"command": COMMAND}, columns=columns, rows=rows)


def parameters(n):
    return f"/data/corpus/shard-{n}.parquet,{n}"


# The usual number of entries, the first line, each entry's line, and the reader.
FILES = {
    "sweep.csv": (5000, "path,seed", parameters, read_sweep),
    "tasks.csv": (20_000, "path,seed", parameters, lambda path: TaskFile(path, COMMAND)),
    "tasks.jsonl": (
        20_000,
        '{"id": -1, "command": "true"}',
        lambda n: json.dumps({"id": n, "command": COMMAND, "after": n - 1}),
        TaskFile,
    ),
    "prices.csv": (
        4000,
        "time,price",
        lambda n: f"{START + timedelta(hours=n)},0.{n}1",
        lambda path: read_series(path.parent, SeriesFile(file=path.name), "price"),
    ),
    "budgets.yaml": (
        1000,
        "version: 1\nbudgets:",
        lambda n: f"- {{name: team-{n}, share: 2, members: [a{n}, b{n}, c{n}]}}",
        lambda path: read_file(path, TreeFile),
    ),
    "jobs.csv": (
        20_000,
        "id,submit,user,budget,gpus,runtime",
        lambda n: f"{n},{n},ann,a,1,60",
        lambda path: read_scenario(path.parent),
    ),
    "sacct.txt": (
        20_000,
        "JobID|User|Account|Submit|Start|ElapsedRaw|AllocTRES",
        lambda n: f"{n}|ann|a|2026-01-01T00:00:00|2026-01-01T00:01:00|60|gres/gpu=1",
        lambda path: list(read_sacct(path, Clock())),
    ),
}


def megabytes(pid, field):
    return int(re.search(rf"{field}:\s*([0-9]+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


class Cost:
    """Measures a process from now on: its CPU time, and how far its peak memory rises above its present size."""

    def __init__(self, process):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        self._process, self._size, self._cpu = process, megabytes(process.pid, "VmRSS"), sum(process.cpu_times()[:2])

    def __str__(self):
        cpu, peak = sum(self._process.cpu_times()[:2]), megabytes(self._process.pid, "VmHWM")
        return f"{cpu - self._cpu:.2f} s, {peak - self._size:.0f} MB"


def measure_file(name, entries):
    _, header, line, read = FILES[name]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "site.yaml").write_text(f"{SITE}simulation: {{duration: 30d}}")
        for count in (3, entries):  # The first round loads what is imported late.
            with (path := Path(folder, name)).open("w") as file:
                file.write(f"{header}\n")
                file.writelines(f"{line(n)}\n" for n in range(count))
            cost = Cost(psutil.Process())
            read(path)
        print(f"{name}, {entries:,} entries: {cost}", flush=True)


def measure_sweep(members):
    """Measures a sweep that waits for many jobs, from its submission until a cancelled dependency has ended it."""
    with tempfile.NamedTemporaryFile("w") as settings:
        print(SITE, "limits: {jobs_per_person: 100000}", sep="", file=settings, flush=True)
        with allot_up("--site", settings.name) as site:
            rest = Rest(site.url, site.token)
            ids = [rest.submit("true") for _ in range(3 * EACH_KIND)]
            until(lambda: rest("GET", f"/jobs/{ids[-1]}")["waiting"]["reason"] != "new")
            children = {" ".join(each.cmdline()): each for each in site.launcher.children()}
            costs = {
                name: Cost(each)
                for name in ("api", "scheduler")
                for words, each in children.items()
                if f"allot_{name}" in words
            }
            before = database_megabytes(site)
            job = {
                "command": COMMAND[:2],
                "after": ids[:EACH_KIND],
                "after_failure": ids[EACH_KIND:-EACH_KIND],
                "after_end": ids[-EACH_KIND:],
            }
            group = rest("POST", "/groups", {"job": job, "grid": {"seed": list(range(members))}})["id"]
            last = f"/jobs/{int(ids[-1]) + members}"
            until(lambda: rest("GET", last)["waiting"]["reason"] == "dependency", every=1)
            stored = database_megabytes(site) - before
            for each in (*ids[-EACH_KIND:], ids[0]):
                rest("POST", f"/jobs/{each}/cancel", {})
            until(lambda: rest("GET", f"/groups/{group}")["states"] == {"cancelled": members}, every=1)
            told = "; ".join(f"{name} {cost}" for name, cost in costs.items())
            print(f"sweep of {members:,} after {len(ids):,} jobs: {told}; database {stored:.0f} MB", flush=True)


def database_megabytes(site):
    with contextlib.closing(sqlite3.connect(site.folder / "data/allot.db")) as database:
        return (
            database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
            / 1e6
        )


if ARGUMENTS:
    for file_name, size in zip(ARGUMENTS[::2], ARGUMENTS[1::2], strict=True):
        measure_file(file_name, int(size))
else:
    # Each in a new process, so that no file reuses the memory of the one before.
    apart = [[name, str(size)] for name, (usual, *_) in FILES.items() for size in (usual, 10 * usual)]
    for words in sized(apart, [[word for name in FILES for word in (name, "10")]]):
        subprocess.run([sys.executable, __file__, *words], check=True)
    for size in sized([5000, 50_000], [5]):
        measure_sweep(size)
