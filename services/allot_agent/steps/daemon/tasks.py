"""Starts one task of a step, and signals the processes of all of them."""

import fcntl
import os
import signal
import subprocess
import termios
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from allot_agent.supervisor.linux import processes
from allot_agent.supervisor.process_tree import ProcessTree
from allot_protocol.slurm.limits import set_limits
from allot_protocol.wire.steps import StartStep

JOB_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
"""The step server and the daemons ignore these, since they must outlive the tasks."""


def command_of(request: StartStep, rank: int) -> list[bytes]:
    """Returns a task's command. In a --multi-prog file, %t stands for its rank and %o for its place in its line."""
    if not request.is_multi_prog:
        return request.programs[0].words
    for program in request.programs:
        offset = 0
        for first, last in program.ranks or [(0, rank)]:
            if first <= rank <= last:
                numbers = b"%d" % rank, b"%d" % (offset + rank - first)
                return [word.replace(b"%t", numbers[0]).replace(b"%o", numbers[1]) for word in program.words]
            offset += last + 1 - first
    raise LookupError(rank)


def start_task(
    request: StartStep, rank: int, env: dict[str, str], streams: list[int], cores: Collection[int], notice: str
) -> int:
    """Forks a task into a session of its own, and returns its pid. `notice` is the first that it prints as an error."""
    # A signal that comes before the child has its default actions back would be ignored.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if (pid := os.fork()) == 0:
            _exec_task(request, rank, env, streams, cores, notice)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return pid


def _exec_task(
    request: StartStep, rank: int, env: dict[str, str], streams: list[int], cores: Collection[int], notice: str
) -> NoReturn:
    exit_code, command = 1, command_of(request, rank)
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for place, descriptor in enumerate(streams):
            os.dup2(descriptor, place)
        os.write(2, os.fsencode(notice))
        if request.terminal and rank == 0:
            fcntl.ioctl(0, termios.TIOCSCTTY)
        if "PMI_FD" in env:
            os.set_inheritable(int(env["PMI_FD"]), True)
        if cores:
            os.sched_setaffinity(0, cores)
        env["SLURM_TASK_PID"] = str(os.getpid())
        if request.task_prolog:
            _run_prolog(request.task_prolog, env)
        set_limits(request.limits)
        _execute(command, env)
    except (OSError, ValueError) as error:
        exit_code, cause = getattr(error, "errno", None) or 1, getattr(error, "strerror", error)
        path = os.fsdecode(command[0])
        os.write(2, os.fsencode(f"slurmstepd: error: execve(): {_absolute(path)}: {cause}\n"))
    finally:
        os._exit(exit_code)


def _execute(command: list[bytes], env: dict[str, str]) -> None:
    """Looks for the program on PATH and then, as Slurm does, in the working folder."""
    try:
        os.execvpe(command[0], command, env)
    except FileNotFoundError:
        os.execve(command[0], command, env)


def _absolute(path: str) -> str:
    return f"{Path.cwd()}/{path}" if "/" in path and not path.startswith("/") else path


def _run_prolog(program: bytes, env: dict[str, str]) -> None:
    """Runs a task prolog, and obeys the lines `export NAME=VALUE`, `unset NAME` and `print TEXT` of its output."""
    try:
        lines = subprocess.run([program], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        os.write(2, os.fsencode(f"slurmstepd: error: --task-prolog failed: {error}\n"))
        os._exit(1)
    for line in lines.splitlines():
        match os.fsdecode(line).split(maxsplit=1):
            case ["export", pair] if "=" in pair:
                env[pair.partition("=")[0].strip()] = pair.partition("=")[2]
            case ["unset", name]:
                env.pop(name.strip(), None)
            case ["print", text]:
                os.write(1, os.fsencode(f"{text}\n"))


def signal_tasks(
    tasks: Collection[int], number: int, *, everywhere: bool = False, spared: Collection[int] = ()
) -> None:
    """Signals the tasks' process groups, and with `everywhere` also the processes that have left those.

    The ranks of a launcher, such as torchrun or mpirun, are left to it, so that they get the signal once. The
    process groups in `spared` get nothing.
    """
    table = processes.table()
    ours = {pid for pid in processes.descendants({os.getpid()}, table) if table[pid][1] not in spared}
    strays = {pid for pid in ours if table[pid][1] not in tasks}
    # A task that has only just been forked has no group of its own yet.
    alone = strays if number == signal.SIGKILL else strays.intersection(tasks)
    if everywhere and strays - alone:
        alone |= strays - processes.descendants({each.pid for each in ProcessTree(ours).launchers()}, table)
    for group in {table[pid][1] for pid in ours - strays}:
        processes.send(-group, number)
    processes.send_parents_first(alone, number)
