"""Measures what a researcher waits for: a large sweep, a snapshot, a session that comes back, and a tunnel.

python benchmarks/researchers.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import allot
from support.sites import allot_up, until
from support.sizes import sized

FILES, MEGABYTES, SIDE, ROUNDS = sized((1000, 100, 100, 3), (10, 1, 2, 1))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def attach_until_the_prompt(site, job_id):
    env = os.environ | {"ALLOT_URL": site.url, "ALLOT_TOKEN": site.token}
    command = [sys.executable, "-m", "allot", "attach", job_id]
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as shell:
        shown = b""
        while b"(session" not in shown:
            shown += shell.stdout.read1()
        shell.kill()


def report(what, times):
    print(f"{what}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s of {len(times)}")


def main():
    with (
        allot_up("--virtual", sized("2x8", "1x8")) as site,
        allot.Client(site.url, site.token) as client,
        tempfile.TemporaryDirectory() as code,
    ):
        for number in range(FILES):
            Path(code, f"{number}.py").write_text(os.urandom(5000).hex())

        def run_in_a_snapshot():
            job = client.submit(["sleep", "60"], snapshot=code)
            until(lambda: client.job(job.id).state == "running")
            client.cancel(job.id)

        times = []
        for number in range(sized(5, 1)):
            Path(code, "edited").write_text(str(number))
            times.append(seconds(run_in_a_snapshot))
            time.sleep(2)
        report(f"a new snapshot of {FILES:,} files and {FILES / 100:g} MB, until the job runs", times)

        session, times = client.submit(["bash"], session=True), []
        attach_until_the_prompt(site, session.id)
        for _ in range(sized(5, 1)):
            client.park(session.id)
            until(lambda: (waiting := client.job(session.id).waiting) and waiting.reason == "parked")
            time.sleep(2)
            times.append(seconds(lambda: attach_until_the_prompt(site, session.id)))
        report("allot attach to a parked session, until its prompt", times)
        report(
            f"{MEGABYTES} MB out of a job",
            [
                seconds(lambda: client.exec(session.id, ["head", f"-c{MEGABYTES}MB", "/dev/zero"]))
                for _ in range(ROUNDS)
            ],
        )

        times, grid = [], {"a": range(SIDE), "b": range(SIDE)}
        for _ in range(ROUNDS):
            times.append(seconds(lambda: client.sweep(["sleep", "600", "{a}", "{b}"], grid=grid, limit=4)))
            client.wait_for_group(client.cancel_group(next(client.groups()).id).id)
        report(f"a sweep of {SIDE**2:,} is accepted", times)


if __name__ == "__main__":
    main()
