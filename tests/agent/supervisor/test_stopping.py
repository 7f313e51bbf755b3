"""Who gets the stop signal, among programs that were not written for Allot."""

import shlex
import sys

import pytest

from allot_agent.supervisor import files
from tests.agent.conftest import ending_of
from tests.harness import wait_for

# It fails unless its worker outlives the signal, and it prints while it saves.
TRAIN = """
import multiprocessing, os, signal, sys, time

def load(pipe):
    while True:
        pipe.send(pipe.recv())

stops = []
ours, theirs = multiprocessing.Pipe()
signal.signal(signal.Signals[os.environ["ALLOT_STOP_SIGNAL"]], lambda *_: stops.append(print("signalled")))
multiprocessing.get_context("fork").Process(target=load, args=[theirs], daemon=True).start()
theirs.close()
open("ready", "w").close()
while not stops:
    time.sleep(0.02)
time.sleep(0.3)
ours.send("batch")
print("saving with", ours.recv())
open("saved", "w").write(str(len(stops)))
os.kill(multiprocessing.active_children()[0].pid, 9)
"""
FORKS = """
import multiprocessing, signal, time

def train(rank):
    open("ready", "w").close() if all_started.wait() else None
    while not stops:
        time.sleep(0.02)
    open(f"saved-{rank}", "w").close()

stops, all_started = [], multiprocessing.Barrier(2)
signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
trainers = [multiprocessing.get_context("fork").Process(target=train, args=[rank]) for rank in range(2)]
[each.start() for each in trainers], [each.join() for each in trainers]
"""
PYTHON = f"{shlex.quote(sys.executable)} -S"
WRAPPERS = {
    "none": ["sh", "-c", f"exec {PYTHON} train.py"],
    "sh": ["sh", "-c", f"{PYTHON} train.py; touch next"],
    "tee": ["bash", "-c", f"{PYTHON} train.py 2>&1 | tee log | cat; touch next"],
    "nested": ["bash", "-c", f"sh -c '{PYTHON} train.py; touch next'; touch next"],
    "cleanup": ["bash", "-c", f"trap 'test -e saved || touch next' EXIT; {PYTHON} train.py; touch next"],
    "within a trap": ["bash", "-c", f"trap exit TERM; sh -c '{PYTHON} train.py; touch next'; touch next"],
    "timeout": ["bash", "-c", f"timeout 1h {PYTHON} train.py | tee log; touch next"],
    "driver": [
        sys.executable,
        "-S",
        "-c",
        f"import os, subprocess; subprocess.run({PYTHON + ' train.py'!r}.split()); open('next', 'w')",
    ],
}


async def stopped(start, folder, command, **changes):
    (folder / "train.py").write_text(TRAIN)
    supervised = start(command, workdir=str(folder), grace_ms=50_000, **changes)
    wait_for((folder / "ready").exists)
    supervised.tell(files.STOP)
    ending = await ending_of(supervised)
    assert (ending.kind, ending.exit_code == 137) == ("stopped", False)
    return supervised.log.read_text()


@pytest.mark.parametrize(
    ("wrapper", "name"),
    [
        *((each, "SIGTERM") for each in WRAPPERS),
        *(("tee", each) for each in ("SIGUSR1", "SIGINT", "SIGHUP", "SIGQUIT")),
    ],
)
async def test_the_program_saves_with_its_plumbing_alive_and_the_next_line_does_not_run(start, folder, wrapper, name):
    log = await stopped(start, folder, WRAPPERS[wrapper], stop_signal=name)
    assert log.startswith("signalled\nsaving with batch\n")
    assert ((folder / "saved").read_text(), (folder / "next").exists()) == ("1", False)


@pytest.mark.parametrize(
    "wrapper",
    [
        f"said=$({PYTHON} loud.py); touch next",
        f"said=$({PYTHON} loud.py | cat); touch next",
        f"{PYTHON} -c \"import os; os.popen('{PYTHON} loud.py').read(); open('next', 'w')\"",
    ],
)
async def test_a_wrapper_that_reads_the_programs_output_neither_blocks_it_nor_goes_on(start, folder, wrapper):
    (folder / "loud.py").write_text(TRAIN.replace('print("saving', 'print("x" * 2**18, "saving'))
    assert "saving with batch" in await stopped(start, folder, wrapper)
    assert ((folder / "saved").exists(), (folder / "next").exists()) == (True, False)


async def test_forks_that_their_parent_waits_for_get_the_signal(start, folder):
    (folder / "forks.py").write_text(FORKS)
    await stopped(start, folder, f"{PYTHON} forks.py; touch next")
    assert [(folder / name).exists() for name in ("saved-0", "saved-1", "next")] == [True, True, False]


@pytest.mark.parametrize("program", [f"{PYTHON} train.py", "sh -c 'touch ready; exec sleep 3600'"])
async def test_a_trap_on_exit_can_still_print_through_tee(start, folder, program):
    through_tee = "exec > >(tee log); until [ -e log ]; do sleep 0.01; done"
    script = f"{through_tee}; trap 'sleep 0.1; echo copying; touch copied' EXIT; {program}; touch next"
    assert "copying" in await stopped(start, folder, ["bash", "-c", script])
    assert ((folder / "copied").exists(), (folder / "next").exists()) == (True, False)


@pytest.mark.parametrize("program", [f"{PYTHON} train.py | tee log", "sh -c 'touch ready; exec sleep 3600'"])
@pytest.mark.parametrize("trap", ["cleanup EXIT INT TERM", "'cleanup now' sigterm 0"])
async def test_a_trap_on_both_exit_and_the_signal_runs_once_and_ends_the_script(start, folder, program, trap):
    script = f"cleanup() {{ sleep 0.1; echo once >> cleaned; }}\ntrap {trap}\n{program}\ntouch next"
    (folder / "run.sh").write_text(script)
    await stopped(start, folder, ["bash", "run.sh"] if "EXIT" in trap else ["bash", "-c", script])
    assert ((folder / "cleaned").read_text(), (folder / "next").exists()) == ("once\n", False)
    assert (folder / "saved").exists() == ("train" in program)


async def test_a_trap_that_passes_on_another_signal_is_the_only_one_told(start, folder):
    program = f"ALLOT_STOP_SIGNAL=SIGUSR2 {PYTHON} train.py"
    await stopped(start, folder, ["bash", "-c", f"trap 'kill -USR2 $!; wait $!' TERM; {program} & wait"])
    assert (folder / "saved").read_text() == "1"


async def test_a_trap_need_not_wait_for_a_long_command(start, folder):
    script = "trap 'echo trapped; exit' TERM; sh -c 'touch ready; exec sleep 3600'"
    assert "trapped" in await stopped(start, folder, script)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGQUIT"])
async def test_where_nothing_handles_the_signal_everything_ends_at_once(start, folder, name):
    script = "sh -c 'touch ready; exec sleep 3600' | tee log; touch next"
    await stopped(start, folder, ["bash", "-c", script], stop_signal=name)
    assert not (folder / "next").exists()
