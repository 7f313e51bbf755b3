"""Measures the API's CPU time for each submission, through `allot_api/shortcut.py` and through FastAPI's router.

Any query string takes a submission past the shortcut. The two ways alternate, so that other load meets both alike.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

from support.sites import Rest, allot_up
from support.sizes import sized

PATHS = {"shortcut": "/jobs", "router": "/jobs?dry_run=false"}
ROUNDS, JOBS_OF_A_CLIENT = sized(6, 1), sized(100, 3)
JOB = {"command": ["true"]}


def milliseconds_each(api, clients, path, jobs):
    def submit(rest):
        for _ in range(jobs):
            rest.raw("POST", path, JOB)

    before = sum(api.cpu_times()[:2])
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(submit, clients))
    return (sum(api.cpu_times()[:2]) - before) * 1000 / (jobs * len(clients))


def main():
    with allot_up("--virtual", "1x8") as site:
        api = next(child for child in site.launcher.children() if "allot_api" in child.cmdline())
        clients = [Rest(site.url, site.token) for _ in range(4)]
        for node in clients[0]("GET", "/nodes")["items"]:  # The jobs are to wait, and so take no CPU from the API.
            clients[0]("POST", f"/nodes/{node['name']}/drain")
        for path in PATHS.values():
            milliseconds_each(api, clients, path, 5)
        times = {name: [] for name in PATHS}
        for number in range(ROUNDS):
            for name in sorted(PATHS, reverse=number % 2):
                times[name].append(milliseconds_each(api, clients, PATHS[name], JOBS_OF_A_CLIENT))
    for name, each in times.items():
        print(f"{name}: median {statistics.median(each):.2f} ms of CPU, from {min(each):.2f} to {max(each):.2f}")


if __name__ == "__main__":
    main()
