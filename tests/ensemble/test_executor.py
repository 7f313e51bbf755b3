import asyncio
import collections
import concurrent.futures
import functools
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import pytest

import allot
from tests.ensemble.conftest import named
from tests.harness import REPOSITORY, clean_environment, processes_in, wait_for


def wait_at(path):
    while not path.exists():
        time.sleep(0.02)


def divide(a, b):
    return a / b


@pytest.fixture(scope="module")
def executor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "a,b,c")
        made = allot.Executor(nodes=3, cpus=1, fan_out=2)
    with made:
        yield made


def test_functions_run_in_warm_processes(executor):
    offset = 5
    assert list(executor.map(lambda a, b: a * b + offset, range(3000), range(3000))) == [n * n + 5 for n in range(3000)]
    pids = {future.result() for future in [executor.submit(os.getpid) for _ in range(300)]}
    assert (executor.slots, len(pids) <= 3, os.getpid() in pids) == (3, True, False)
    assert executor.submit(lambda data: data[::-1], data=bytes(range(256)) * 40_000).result()[:2] == b"\xff\xfe"


def test_a_callable_does_not_keep_its_state_from_one_task_to_the_next(executor):
    def grow(items):
        items.append(1)
        return len(items)

    seen = []
    for function in (functools.partial(grow, []), lambda: grow(seen), collections.deque([1, 2]).popleft):
        assert [executor.submit(function).result() for _ in range(8)] == [1] * 8


@pytest.mark.slow
def test_large_tasks_are_not_all_held_at_once(executor):
    data = bytes(2**25)
    futures = [executor.submit(lambda _: time.sleep(0.2), data) for _ in range(8)]
    assert sum(not future.done() for future in futures) <= 5
    assert [future.result() for future in futures] == [None] * 8


@pytest.mark.slow
async def test_it_works_with_asyncio(executor):
    loop = asyncio.get_running_loop()
    assert await asyncio.gather(*(loop.run_in_executor(executor, divide, n, 2) for n in range(3))) == [0, 0.5, 1]
    assert await loop.run_in_executor(executor, asyncio.sleep, 0, "awaited there") == "awaited there"


def test_an_exception_comes_back_with_its_traceback(executor):
    error = executor.submit(divide, 1, 0).exception()
    assert isinstance(error, ZeroDivisionError)
    assert "in divide\n    return a / b" in "".join(traceback.format_exception(error))
    results = executor.map(divide, [1, 1], [1, 0])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_what_cannot_be_copied_fails_only_its_own_task(executor):
    def raise_a_lock():
        raise ValueError(threading.Lock())

    assert "cannot pickle" in str(executor.submit(threading.Lock).exception())
    assert "raised what cannot be copied here: ValueError" in str(executor.submit(raise_a_lock).exception())
    assert isinstance(executor.submit(sys.exit, 3).exception(), SystemExit)


def test_a_function_that_kills_its_process_or_runs_too_long_fails_alone(executor):
    poison, slow = executor.submit(os._exit, 9), executor.options(timeout="200ms").submit(time.sleep, 3600)
    assert list(executor.map(abs, range(100))) == list(range(100))
    with pytest.raises(allot.TaskError, match="died 3 times, at last with exit code 9"):
        poison.result()
    with pytest.raises(allot.TaskError, match="timeout"):
        slow.result()


def test_options(executor, tmp_path):
    def second_time():
        if not (mark := tmp_path / "tried").exists():
            mark.touch()
            raise OSError
        return os.environ["WORD"]

    assert executor.options(retries=1, env={"WORD": "now"}).submit(second_time).result() == "now"
    assert set(executor.map(os.getenv, ["WORD", "CUDA_VISIBLE_DEVICES", "ALLOT_ENSEMBLE_KEY"] * 9)) == {None, ""}
    everywhere = executor.options(nodes=3, gpus=1)
    assert everywhere.submit(os.getenv, "NODE_RANK").result() == ["0", "1", "2"]
    assert sorted(everywhere.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result()) == ["a", "b", "c"]
    with pytest.raises(allot.AllotError, match="could never start: it needs 2 GPUs on one node"):
        executor.options(gpus=2)


def test_the_death_of_a_manager_and_of_a_worker_loses_no_result(executor):
    futures = [executor.submit(lambda n: time.sleep(0.005) or n, n) for n in range(400)]
    for name, after in (("allot-manager", 50), ("allot-worker", 150)):
        futures[after].result()
        named(os.getpid(), name)[0].kill()
    assert [future.result() for future in futures] == list(range(400))


def test_a_full_executor_holds_up_submit_but_not_a_callback(tmp_path):
    with allot.Executor(cpus=1, max_pending=1) as executor, concurrent.futures.ThreadPoolExecutor() as threads:
        first, second = executor.submit(wait_at, tmp_path / "go"), executor.submit((tmp_path / "ran").touch)
        followers = []
        first.add_done_callback(lambda _: followers.extend(executor.submit(abs, -n) for n in range(5)))
        third = threads.submit(lambda: executor.submit(divide, 1, 2).result() * first.done())
        wait_for(first.running)
        assert (second.cancel(), first.cancel(), third.done()) == (True, False, False)
        (tmp_path / "go").touch()
        assert third.result() == 0.5
        assert [each.result() for each in wait_for(lambda: len(followers) == 5 and followers)] == [0, 1, 2, 3, 4]
    assert not (tmp_path / "ran").exists()
    with pytest.raises(RuntimeError, match="has been shut down"):
        executor.submit(abs, 1)


def test_ctrl_c_stops_the_running_functions(folder):
    script = "import allot, time\nwith allot.Executor() as e: e.submit(lambda: print(flush=True) or time.sleep(3600))"
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **options) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert not processes_in(folder)


@pytest.mark.slow
def test_the_steering_example(folder):
    example = [sys.executable, REPOSITORY / "examples" / "ensembles" / "steer.py"]
    said = subprocess.check_output(example, cwd=folder, env=clean_environment(folder), text=True, timeout=120)
    assert 335 <= int(said.split()[-2]) <= 345
