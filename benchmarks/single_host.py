"""Measures `allot up` on this machine: start, idle cost, `allot --help`, and submission to running process."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import allot

ALLOT = str(Path(sys.executable).with_name("allot"))
STARTS, HELPS, JOBS, IDLE_SECONDS = 5, 20, 100, 60


@contextlib.contextmanager
def site():
    with tempfile.TemporaryDirectory() as folder:
        credentials, began = Path(folder, "data/credentials.json"), time.perf_counter()
        options = ["--data", f"{folder}/data", "--jobs-dir", f"{folder}/jobs", "--virtual", "2x8", "--port", "0"]
        with subprocess.Popen([ALLOT, "up", *options], stdout=subprocess.DEVNULL) as launcher:
            try:
                while not credentials.exists():
                    if launcher.poll() is not None:
                        sys.exit("allot up failed")
                    time.sleep(0.02)
                yield psutil.Process(launcher.pid), json.loads(credentials.read_text()), time.perf_counter() - began
            finally:
                launcher.terminate()


def report(name, values, unit):
    print(f"{name}: median {statistics.median(values):.1f} {unit}, worst {max(values):.1f} {unit} of {len(values)}")


def measure_help():
    times = []
    for _ in range(HELPS):
        began = time.perf_counter()
        subprocess.run([ALLOT, "--help"], stdout=subprocess.DEVNULL, check=True)
        times.append((time.perf_counter() - began) * 1000)
    report("allot --help", times, "ms")


def measure_idle(launcher):
    processes = [launcher, *launcher.children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    cpu = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    memory = sum(process.memory_info().rss for process in processes)
    print(f"idle: {cpu / IDLE_SECONDS:.2%} of a core, {memory / 1e6:.0f} MB resident in {len(processes)} processes")


def measure_submission(credentials):
    """The job prints the clock, so the figure ends when its program really runs."""
    times = []
    with allot.Client(**credentials) as client:
        for _ in range(JOBS):
            began = time.time()
            job = client.submit(["date", "+%s.%N"])
            time.sleep(0.25)  # Asking sooner would compete with the start for this machine's cores.
            client.wait(job.id)
            times.append((float(client.logs(job.id)) - began) * 1000)
    report("submission to running process", times, "ms")


def main():
    measure_help()
    starts = []
    for number in range(STARTS):
        with site() as (launcher, credentials, seconds):
            starts.append(seconds)
            if number == 0:
                measure_submission(credentials)
                measure_idle(launcher)
    report("allot up, from an empty folder to ready", starts, "s")


if __name__ == "__main__":
    main()
