"""Real supervisors and real processes."""

import asyncio
import contextlib
import json
import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_agent.supervisor import files
from tests.agent.conftest import direct, ending_of, printed
from tests.harness import is_alive, needs_root, wait_for


async def test_a_stop_outranks_exit_code_0_and_the_whole_tree_gets_the_signal(start):
    child = "setsid sh -c 'trap \"echo child; exit\" TERM; echo ready; sleep 3600 & wait'"
    supervised = start(f'trap "echo parent; exit 0" TERM; {child} & wait')
    printed(supervised)
    wait_for(lambda: any(processes_named("sleep")))
    supervised.tell(files.STOP)
    ending = await ending_of(supervised)
    assert (ending.kind, ending.exit_code) == ("stopped", 0)
    assert {"child", "parent"} <= set(printed(supervised))


async def test_each_ordered_signal_comes_once_to_the_first_process_or_to_all(start):
    waiting = "echo ready; while :; do sleep 3600 & wait $!; done"
    child = f'sh -c \'trap "echo child-1" USR1; trap "echo child-2" USR2; {waiting}\''
    supervised = start(f'trap "echo main-1" USR1; trap "echo main-2" USR2; {child} & {waiting}')
    printed(supervised, 2)
    direct(supervised, ("SIGUSR1", "main"))
    printed(supervised, 3)
    direct(supervised, ("SIGUSR1", "main"), ("SIGUSR2", "all"))
    wait_for(lambda: {"main-2", "child-2"} <= set(printed(supervised)))
    direct(supervised, ("SIGUSR1", "main"), ("SIGUSR2", "all"), ("SIGKILL", "main"))
    ending = await ending_of(supervised)
    assert (ending.kind, ending.exit_code, ending.signal) == ("exited", 137, 9)
    assert sorted(word for word in printed(supervised) if "-" in word) == ["child-2", "main-1", "main-2"]


async def test_what_outlives_the_grace_is_killed(start):
    supervised = start('trap "" TERM; echo ready; exec sleep 3600', grace_ms=300)
    printed(supervised)
    told_at = files.uptime()
    supervised.tell(files.STOP)
    ending = await ending_of(supervised)
    assert (ending.exit_code, ending.at >= told_at + 300) == (137, True)


async def test_a_second_word_skips_the_grace(start):
    supervised = start('trap "" TERM; echo ready; exec sleep 3600', grace_ms=3_600_000)
    printed(supervised)
    supervised.tell(files.STOP)
    supervised.tell(files.KILL)
    assert (await ending_of(supervised)).exit_code == 137


async def test_a_job_that_exits_takes_its_daemons_along_and_keeps_its_code(start):
    supervised = start("(setsid sleep 3600 & echo $!); exit 3")
    ending = await ending_of(supervised)
    assert (ending.kind, ending.exit_code) == ("exited", 3)
    assert not is_alive(int(printed(supervised)[0]))


async def test_a_stop_that_comes_before_the_launch_is_obeyed(start):
    supervised = start("sleep 3600")
    supervised.tell(files.STOP)
    assert (await ending_of(supervised)).kind == "stopped"


async def test_a_job_inherits_no_descriptor_and_no_ignored_signal(start):
    supervised = start("ls /proc/$$/fd; grep -E 'SigIgn|SigBlk' /proc/self/status")
    await ending_of(supervised)
    *descriptors, _, blocked, _, ignored = printed(supervised)
    # Signals above 31 are the C library's own.
    assert (descriptors, int(blocked, 16), int(ignored, 16) % 2**31) == (["0", "1", "2"], 0, 0)


async def test_if_the_supervisor_is_killed_its_job_is_cleared_and_lost(start):
    supervised = start("setsid env -i sleep 3600 & echo $PPID $$ $!; wait")
    supervisor, *job = map(int, printed(supervised, 3))
    os.kill(supervisor, 9)
    assert (await ending_of(supervised)).kind == "lost"
    assert not any(map(is_alive, job))


@pytest.mark.slow
async def test_3_gb_of_output_take_bounded_memory_and_keep_their_end(start):
    supervised = start("echo first; head -c 3000000000 /dev/zero; echo; grep VmHWM /proc/$PPID/status")
    ending = await ending_of(supervised)
    log = supervised.log.read_bytes()
    assert log.startswith(b"first\n")
    assert ending.log_size == len(log) <= 2**20
    assert b"[allot: 2,998,9" in log
    assert int(log.split()[-2]) < 64 * 1024


async def test_an_ending_has_the_peak_of_memory_however_brief(start):
    ending = await ending_of(start([sys.executable, "-S", "-c", "b'x' * (200 << 20)"]))
    assert 200 <= ending.peak_memory >> 20 < 260
    assert (await ending_of(start(["/no/such/program"]))).peak_memory is None


@pytest.mark.slow
async def test_the_peak_of_memory_sums_processes_that_run_together(start):
    hog = f"{sys.executable} -Suc \"import time; held = b'x' * (100 << 20); print(end='1 '); time.sleep(3600)\""
    supervised = start(f"{hog} & (setsid {hog} &); {hog}")
    printed(supervised, 3)
    status = supervised.folder / files.STATUS
    # A sample follows each sign of life.
    await asyncio.to_thread(wait_for, lambda: status.stat().st_mtime > supervised.log.stat().st_mtime)
    supervised.tell(files.STOP)
    assert 300 <= (await ending_of(supervised)).peak_memory >> 20 < 360


async def test_cpus_are_limited(start):
    needs_root()
    busy = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass\nprint(time.process_time())"
    supervised = start([sys.executable, "-S", "-c", busy], millicpus=100, cpus_declared=True)
    await ending_of(supervised)
    assert float(printed(supervised)[0]) < 0.5


async def test_a_process_that_survives_sigkill_is_reported_stuck_until_it_is_gone(start):
    """Under cgroups v1, a frozen process cannot be killed."""
    freezer = Path("/sys/fs/cgroup/freezer") / f"allot-test-{os.getpid()}"
    if not os.access(freezer.parent, os.W_OK):
        pytest.skip("needs root and the freezer of cgroups v1")
    supervised = start("echo $$; exec sleep 3600", grace_ms=0, kill_timeout_ms=200)
    freezer.mkdir()
    try:
        (freezer / "cgroup.procs").write_text(printed(supervised)[0])
        (freezer / "freezer.state").write_text("FROZEN")
        wait_for(lambda: (freezer / "freezer.state").read_text() == "FROZEN\n")
        supervised.tell(files.STOP)
        seen = []
        async with asyncio.timeout(60), contextlib.aclosing(supervised.statuses()) as statuses:
            async for status in statuses:
                if status.ending:
                    seen.append(status.ending)
                    (freezer / "freezer.state").write_text("THAWED")
    finally:
        (freezer / "freezer.state").write_text("THAWED")
        wait_for(lambda: not (freezer / "cgroup.procs").read_text())
        freezer.rmdir()
    assert (seen[0].stuck, seen[-1].stuck, seen[0].at) == (True, False, seen[-1].at)


async def test_a_fenced_job_lives_while_its_fence_is_moved_and_is_gone_by_the_last(start):
    first = files.uptime() + 3000
    supervised = start('trap "echo warned" TERM; while :; do sleep 0.05; done', first, fence_ms=2000)
    supervised.tell(b"%b%d\n" % (files.FENCE, last := first + 1000))
    ending = await ending_of(supervised)
    assert (ending.kind, ending.at >= last) == ("lost", True)
    assert "warned" in printed(supervised)


async def test_a_nursery_that_was_killed_is_replaced_and_its_jobs_run_on(start):
    first = start("echo $PPID; exec sleep 3600")
    forkserver = psutil.Process(int(printed(first)[0])).parent()
    forkserver.kill()
    wait_for(lambda: not is_alive(forkserver.pid))
    assert (await ending_of(start("exit 4"))).exit_code == 4
    first.tell(files.STOP)
    assert (await ending_of(first)).kind == "stopped"


def processes_named(name):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            yield from [process] if process.name() == name else []


def spares_beside(supervisor):
    return [child for each in supervisor.parent().children() if each != supervisor for child in each.children()]


async def test_a_job_is_not_blamed_for_the_death_of_the_process_that_waited_to_become_it(start):
    first = start("echo $PPID; exec sleep 3600")
    busy = psutil.Process(int(printed(first)[0]))
    spare = wait_for(lambda: spares_beside(busy))[0]
    with contextlib.suppress(psutil.NoSuchProcess):  # It is replaced every few seconds.
        spare.kill()
    wait_for(lambda: not is_alive(spare.pid))
    assert (await ending_of(start("exit 4"))).exit_code == 4
    first.tell(files.STOP)
    assert (await ending_of(first)).kind == "stopped"


@pytest.mark.slow
async def test_the_process_that_waits_to_become_a_job_is_replaced_before_it_grows_old(start):
    first = start("echo $PPID; exec sleep 3600")
    busy = psutil.Process(int(printed(first)[0]))
    old = [spare.pid for spare in wait_for(lambda: spares_beside(busy))]
    wait_for(lambda: not any(map(psutil.pid_exists, old)))
    assert int(printed(start("echo $$"))[0]) not in old
    first.tell(files.STOP)
    assert (await ending_of(first)).kind == "stopped"


async def test_a_replica_that_was_started_with_files_of_version_1_is_adopted(folder):
    """The test plays the supervisor of an earlier release. Add a case for a new version, and never change this one."""
    (replica := folder / "7-1-0").mkdir()
    launch = {"version": 1, "replica": ["7", 1, 0], "gpus": [3], "port": 5000, "kill_timeout_ms": 1, "cgroup": "none"}
    moment = {"boot": "an earlier one", "uptime": 1, "wall": time.time()}
    (replica / "launch.json").write_text(json.dumps(launch))
    (replica / "status.json").write_text(json.dumps({"version": 1, "started": moment, "ended": None}).ljust(4096))
    for name in ("control", "bell"):
        os.mkfifo(replica / name)
    control, bell = (os.open(replica / name, os.O_RDWR | os.O_NONBLOCK) for name in ("control", "bell"))

    (adopted,) = SupervisorHandle.adopt_all(folder)
    running = await anext(statuses := adopted.statuses())
    assert (adopted.id, bool(running.started_at), running.ending) == (("7", 1, 0), True, None)
    adopted.tell(files.STOP)
    assert os.read(control, 10) == b"s"
    ended = {"kind": "stopped", "at": moment, "exit_code": 0, "detail": "", "stuck": False, "log_size": 12}
    (replica / "status.json").write_text(json.dumps({"version": 1, "started": moment, "ended": ended}))
    os.close(bell)
    os.close(control)
    ending = [status async for status in statuses][-1].ending
    assert (ending.kind, ending.exit_code, ending.log_size) == ("stopped", 0, 12)
