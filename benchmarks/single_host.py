"""Measures `allot up` on this machine: start, idle cost, and `allot --help`."""

import statistics
import subprocess
import time

from support.sites import ALLOT, allot_up
from support.sizes import sized

STARTS, HELPS, IDLE_SECONDS = sized((5, 20, 60), (1, 1, 1))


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
    before = {process: sum(process.cpu_times()[:2]) for process in processes}
    memory = sum(process.memory_info().rss for process in processes)
    time.sleep(IDLE_SECONDS)
    # The process that waits on each node to become a job is replaced meanwhile, and is left out.
    cpu = sum(sum(process.cpu_times()[:2]) - used for process, used in before.items() if process.is_running())
    print(f"idle: {cpu / IDLE_SECONDS:.2%} of a core, {memory / 1e6:.0f} MB resident in {len(processes)} processes")


def main():
    measure_help()
    starts = []
    for number in range(STARTS):
        with allot_up("--virtual", sized("2x8", "1x8")) as site:
            starts.append(site.seconds_to_start)
            if number == 0:
                measure_idle(site.launcher)
    report("allot up, from an empty folder to ready", starts, "s")


if __name__ == "__main__":
    main()
