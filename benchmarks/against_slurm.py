"""Measures Allot and Slurm side by side, each with one node of 8 pretend GPUs, in a network namespace of their own.

    sudo .venv/bin/python benchmarks/against_slurm.py [MEASURE...] [--only allot]

The measures are latency, preemption, throughput, array, listing and submissions.
Latencies run from before the client begins until the job's program reads the clock.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from datetime import datetime

import allot
from allot.cli.slurm.links import make_links
from allot_launcher import redis_server
from support.private_slurm import NEEDS, can_run_slurm, private_slurm, restart_in_namespaces, slurm
from support.sites import ALLOT, Rest, allot_up, percentile, until
from support.sizes import ARGUMENTS, sized

CLOCK = ("date", "+%s.%N")
ROUNDS, CLIENTS, SUBMISSIONS_EACH, TRIVIAL_JOBS = sized((30, 4, 1000, 1000), (2, 2, 2, 4))
LONG_QUEUE, LONG_ROUNDS = sized((10_000, 3), (4, 1))
QUIET_SECONDS = 0.2
"""Asking sooner whether a job has run would compete with its start."""


class Commands:
    """Calls Slurm's commands, which are Slurm's own or Allot's. `urgent` holds the options of a job that preempts."""

    def __init__(self, folder, env=None, urgent=()):
        self._output, self._env, self._urgent = folder / "output", env, urgent
        self.starters = {"srun": self._by_srun, "sbatch": self._by_sbatch}

    def __call__(self, *command):
        return slurm(*command, env=self._env)

    def sbatch(self, script, *options):
        return self("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap=exec {script}")

    def cancel_all(self):
        self("scancel", "--me", "--state=PENDING")  # First, so that none of them starts.
        self("scancel", "--me")
        until(lambda: not self("squeue", "--noheader"), 0.5)

    def _by_srun(self, gpus):
        clock = float(self("srun", *self._urgent, f"--gres=gpu:{gpus}", *CLOCK))
        time.sleep(QUIET_SECONDS)
        return clock

    def _by_sbatch(self, gpus):
        self._output.write_text("")
        self.sbatch(" ".join(CLOCK), *self._urgent, f"--gres=gpu:{gpus}", f"--output={self._output}")
        time.sleep(QUIET_SECONDS)
        return float(until(self._output.read_text))


class Allot:
    """Drives Allot through the steps that the measures need."""

    def __init__(self, site):
        self._site, self._rest = site, Rest(site.url, site.token)
        make_links(links := site.folder / "commands")
        self._env = os.environ | {"ALLOT_URL": site.url, "ALLOT_TOKEN": site.token}
        self.commands = Commands(site.folder, self._env | {"PATH": f"{links}:{os.environ['PATH']}"})
        self.starters = {"REST": self._by_rest, "curl": self._by_curl, "allot run": self._by_cli}
        self.starters |= self.commands.starters
        self.submitters = {"REST": self._rest_client, "allot.Client": self._python_client}

    def _by_rest(self, gpus):
        return self._clock_of(self._rest.submit(*CLOCK, gpus=gpus))

    def _by_curl(self, gpus):
        headers = ["-H", f"Authorization: Bearer {self._site.token}", "-H", "Content-Type: application/json"]
        body = json.dumps({"command": CLOCK, "gpus": gpus})
        answer = subprocess.check_output(
            ["curl", "-s", "--noproxy", "*", *headers, "-d", body, f"{self._site.url}/v1/jobs"]
        )
        return self._clock_of(json.loads(answer)["id"])

    def _by_cli(self, gpus):
        job = subprocess.check_output(
            [ALLOT, "run", "-d", f"--gpus={gpus}", *CLOCK], env=self._env, cwd=self._site.folder
        )
        return self._clock_of(int(job))

    def _clock_of(self, job):
        time.sleep(QUIET_SECONDS)
        until(lambda: self._rest.state(job) == "succeeded")
        return float(self._rest.raw("GET", f"/jobs/{job}/logs"))

    def _rest_client(self):
        rest = Rest(self._site.url, self._site.token)
        return lambda: rest.submit("true")

    def _python_client(self):
        client = allot.Client(self._site.url, self._site.token)
        return lambda: client.submit(["true"])

    def batch_client(self):
        """Submits what `sbatch` would, without a new process for each job."""
        client, spec = allot.Client(self._site.url, self._site.token), {"command": ["(null)"], "name": "wrap"}
        spec |= {"workdir": str(self._site.folder), "slurm": {"gres": "gpu:1", "output": os.devnull}}
        return lambda: client.submit_slurm(spec, script=b"#!/bin/sh\nexec true\n")

    def occupy(self, *, gives_way):
        job = self._rest.submit("sleep", "3600", gpus=8, resumable=False, min_runtime="0" if gives_way else "1h")
        until(lambda: self._rest.state(job) == "running")
        return job

    def cancel(self, job):
        self._rest("POST", f"/jobs/{job}/cancel")

    def wait_until_idle(self):
        """Waits until no job is left, and returns the time when the last one ended."""
        until(self._rest.is_idle, every=0.5)
        latest = self._rest("GET", f"/jobs?limit={min(50, TRIVIAL_JOBS)}")["items"]
        assert {job["state"] for job in latest} == {"succeeded"}
        return max(datetime.fromisoformat(job["ended_at"]).timestamp() for job in latest)


class Slurm:
    """Drives Slurm through the same steps."""

    def __init__(self, private):
        node = {"NodeHostname": "localhost", "CPUs": 64, "RealMemory": 16000, "Gres": "gpu:8"}
        low = {"Nodes": "node", "Default": "YES", "PriorityTier": 1, "GraceTime": 0}
        settings = {"ClusterName": "benchmark", "SelectTypeParameters": "CR_Core", "MinJobAge": 5}
        settings |= {"PreemptType": "preempt/partition_prio", "PreemptMode": "REQUEUE"}
        private.configure(settings, {"node": node}, {"low": low, "high": {"Nodes": "node", "PriorityTier": 10}})
        private.start(["node"])
        self.commands = Commands(private.folder, urgent=["--partition=high"])
        self.starters, self.submitters = self.commands.starters, {"sbatch": self.batch_client}

    def batch_client(self):
        return lambda: self.commands.sbatch("true", "--gres=gpu:1")

    def occupy(self, *, gives_way):
        job = self.commands.sbatch("sleep 3600", "--gres=gpu:8", f"--partition={'low' if gives_way else 'high'}")
        until(lambda: slurm("squeue", "--noheader", "--format=%t", f"--jobs={job}") == "R", 0.1)
        return job

    def cancel(self, job):
        slurm("scancel", job)

    def wait_until_idle(self):
        """Waits until no job is left.

        It first asks only whether the node is busy, since listing a long queue is slow.
        """

        def is_idle():
            return slurm("sinfo", "--noheader", "--partition=low", "--format=%t") == "idle"

        until(lambda: is_idle() and not slurm("squeue", "--noheader"), 0.25)
        return time.time() - 0.125


def timed(start, gpus):
    began = time.time()
    return (start(gpus) - began) * 1000


def latency(system):
    for way, start in system.starters.items():
        yield way, in_milliseconds([timed(start, 1) for _ in range(ROUNDS)])


def preemption(system):
    for way, start in system.starters.items():
        times = []
        for _ in range(ROUNDS // 2):
            victim = system.occupy(gives_way=True)
            time.sleep(QUIET_SECONDS)
            times.append(timed(start, 8))
            system.cancel(victim)
        yield way, in_milliseconds(times)


def throughput(system):
    """Measures how fast queued jobs run.

    They wait behind one that holds every GPU, and the time runs from its cancellation.
    """
    holder = system.occupy(gives_way=False)
    submit_from_clients(next(iter(system.submitters.values())), TRIVIAL_JOBS // CLIENTS)
    time.sleep(1)
    began = time.time()
    system.cancel(holder)
    yield "queued", f"{TRIVIAL_JOBS / (system.wait_until_idle() - began):.0f}/s"


def array(system):
    """Measures how long `sbatch` takes to have a long array accepted, behind a job that holds every GPU."""
    times = []
    for _ in range(LONG_ROUNDS):
        system.occupy(gives_way=False)
        times.append(duration(system.commands.sbatch, "true", "--gres=gpu:1", f"--array=1-{LONG_QUEUE}"))
        system.commands.cancel_all()
    yield f"sbatch of {LONG_QUEUE:,} members", in_milliseconds(times)


def listing(system):
    """Measures `squeue` over a long queue of separate jobs."""
    system.occupy(gives_way=False)
    submit_from_clients(system.batch_client, LONG_QUEUE // CLIENTS)
    time.sleep(sized(5, 0))
    assert len(system.commands("squeue", "--noheader").splitlines()) == LONG_QUEUE + 1
    yield (
        f"squeue of {LONG_QUEUE:,} jobs",
        in_milliseconds([duration(system.commands, "squeue") for _ in range(ROUNDS // 2)]),
    )
    system.commands.cancel_all()


def duration(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - began) * 1000


def submissions(system):
    """Measures how fast jobs are accepted. It leaves them queued behind a full node, so it must come last."""
    system.occupy(gives_way=False)
    for way, connect in system.submitters.items():
        yield way, f"{CLIENTS * SUBMISSIONS_EACH / submit_from_clients(connect, SUBMISSIONS_EACH):.0f}/s"


def submit_from_clients(connect, jobs_each):
    def work():
        submit = connect()
        for _ in range(jobs_each):
            submit()

    clients = [multiprocessing.get_context("fork").Process(target=work) for _ in range(CLIENTS)]
    began = time.perf_counter()
    for client in clients:
        client.start()
    for client in clients:
        client.join()
        assert client.exitcode == 0
    return time.perf_counter() - began


def in_milliseconds(times):
    return f"median {statistics.median(times):.1f} ms, p90 {percentile(times, 0.9):.1f} ms"


def disk_flush():
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(100):
            began = time.perf_counter()
            os.pwrite(file.fileno(), b"x" * 4096, 0)
            os.fdatasync(file)
            times.append((time.perf_counter() - began) * 1000)
    return in_milliseconds(times)


def main():
    measures = {measure.__name__: measure for measure in (latency, preemption, throughput, array, listing, submissions)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measures", nargs="*", help="all by default")
    parser.add_argument("--only", choices=["allot", "slurm"])
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(ARGUMENTS)
    if options.only != "allot" and not can_run_slurm():
        if options.only:
            parser.error(f"Slurm needs {NEEDS}.")
        print(f"Not measured: Slurm, which needs {NEEDS}.")
        options.only = "allot"
    if os.geteuid() == 0 and not options.inside:
        redis_server.find_program()
        restart_in_namespaces()
    print("a write that is flushed to disk:", disk_flush())
    with contextlib.ExitStack() as stack:
        systems = [Allot(stack.enter_context(allot_up("--virtual", "1x8")))] if options.only != "slurm" else []
        systems += [Slurm(stack.enter_context(private_slurm()))] if options.only != "allot" else []
        for name in (name for name in measures if name in (options.measures or measures)):
            for system in systems:
                for way, figure in measures[name](system):
                    print(f"{name}, {type(system).__name__}, {way}: {figure}", flush=True)


if __name__ == "__main__":
    main()
