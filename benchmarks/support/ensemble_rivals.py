"""Prints the tasks a second of one tool, once it has started. `ensembles.py` runs this with a Python that has it."""

import concurrent.futures
import contextlib
import os
import sys
import time

CORES = len(os.sched_getaffinity(0))


def nothing() -> None:
    pass


def spawn_true() -> None:
    import os  # Parsl sends a function without its globals.

    os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)


def rate(run, tasks: int) -> float:
    run(4 * CORES)
    began = time.perf_counter()
    run(tasks)
    return tasks / (time.perf_counter() - began)


def by_futures(submit, tasks: int) -> float:
    return rate(lambda count: [future.result() for future in [submit() for _ in range(count)]], tasks)


def process_pool(work, tasks: int) -> float:
    with concurrent.futures.ProcessPoolExecutor(CORES) as pool:
        return by_futures(lambda: pool.submit(work), tasks)


def allot(work, tasks: int) -> float:
    from allot import Executor

    with Executor() as executor:
        return by_futures(lambda: executor.submit(work), tasks)


def dask(work, tasks: int) -> float:
    from distributed import Client

    with Client(n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        return rate(lambda count: client.gather(client.map(lambda _: work(), range(count), pure=False)), tasks)


def parsl(work, tasks: int) -> float:
    import parsl
    from parsl.executors import HighThroughputExecutor

    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=CORES, prefetch_capacity=100)
    with parsl.load(parsl.Config([executor], initialize_logging=False, usage_tracking=0)):
        return by_futures(parsl.python_app(work), tasks)


def hyperqueue(_, tasks: int) -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def run(count: int) -> None:
        job = Job()
        for _ in range(count):
            job.program(["/bin/true"], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])

    with LocalCluster(worker_config=WorkerConfig(cores=CORES)) as cluster:
        client = cluster.client()
        return rate(run, tasks)


if __name__ == "__main__":
    tool, work, tasks = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        measured = globals()[tool](globals()[work], int(tasks))
    print(measured)
