"""Gives the stop signal to the programs that handle it, and keeps it from their plumbing until they have exited.

Plumbing is whatever would spoil a last save by dying first: `tee`, a wrapper script, a launcher, a program's own
workers. Wrappers are paused meanwhile, so that none takes the program's exit for its success and runs its next line.
The supervisor reads in their place, so that no program blocks on its output.
"""

import contextlib
import os
import signal

from allot_agent.supervisor import files
from allot_agent.supervisor.linux import container, processes, traps
from allot_agent.supervisor.process_tree import Process, ProcessTree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from allot_agent.supervisor.files import Record

_UNTRAPPED = signal.SIGVTALRM
"""No script has a trap on this signal, so on it bash runs its trap on EXIT and ends."""
_DRAIN_MS = 2000
"""How long filters and launchers get to end by themselves, once the programs have."""
_IDLE_MS, _IDLE_PART_OF_A_CORE = 3000, 0.05
"""A program that does so little for so long after the signal is taken to be waiting for its forks."""


class GracefulStop:
    """Stops one replica in stages.

    Making it begins the stop, and `advance` goes on until every process has had the signal.
    """

    def __init__(
        self, launch: "Record", pids: set[int], signal_all: "Callable[[], None]", errands: "Iterable[int]" = ()
    ) -> None:
        """`signal_all` is the last stage, which gives the stop signal to whatever is left by then."""
        self._launch, self._signal_all, self._number = launch, signal_all, launch["stop_signal"]
        self._tree = tree = ProcessTree(pids)
        self._programs, self._forks = tree.programs_and_forks(self._number)
        if launch["runner"]:
            # Slurm's scripts count on their trap running at once, whether or not they have one on EXIT too.
            self._programs |= {
                each for each in tree.all if each.has_exit_trap and traps.is_trapped(each.pid, self._number)
            }
        self._awaits_programs = True
        above = {each for program in self._programs for each in tree.ancestors(program)}
        self._wrappers = above - self._programs - self._forks - tree.launchers()
        for each in self._wrappers:
            processes.send(each.pid, signal.SIGSTOP)
        self.outputs = self._open_inputs_of_wrappers()
        """The pipes of paused wrappers, which the caller must now read into the log."""
        self._signal(errands if self._programs else ())
        self._signal(each.pid for each in (*self._programs, *tree.foreground_of_traps(self._programs)))
        self._steps = self._rest()

    @classmethod
    def of_replica(cls, launch: "Record", leader: int, errands: set[int]) -> "GracefulStop":
        """Begins to stop all that this supervisor runs, in a container or not."""
        members = container.members(launch) if container.is_by_an_engine(launch) else {}
        inside = {pid for pid, is_init in members.items() if not is_init}
        pids = inside or processes.descendants({os.getpid()}, processes.table()) - errands
        return cls(launch, pids, lambda: container.signal_job(launch, leader, launch["stop_signal"]), errands)

    def advance(self) -> bool:
        """Takes the stop as far as it can go now, and returns whether every process has been signalled."""
        return next(self._steps, True) is True

    def run_exit_traps(self) -> None:
        """Signals the paused scripts that have a trap on EXIT, and from then on waits for them as for programs."""
        if self._awaits_programs and (shells := {each for each in self._wrappers if each.has_exit_trap}):
            self._wrappers -= shells
            self._programs |= shells
            self._signal(each.pid for each in shells)

    def is_program(self, pid: int) -> bool:
        """Tells whether a process has had the signal ahead of the plumbing."""
        return self._tree.by_pid.get(pid) in self._programs

    def _rest(self) -> "Iterator[None]":
        """Runs the stages after the first signal. It yields whenever it has to wait."""
        tree = self._tree
        yield from self._until_the_programs_exit()
        self._awaits_programs = False
        filters = {each for each in tree.all if each.pipes(0)} - self._wrappers
        yield from _until_gone(filters | tree.launchers() if self._programs else set(), _DRAIN_MS)
        shells = [each for each in tree.all if each.is_shell]
        cleaning_up = {each for each in shells if each.has_exit_trap} - self._programs
        trapping = {each for each in cleaning_up if traps.is_trapped_with_exit(each.pid, self._number)}
        going_on = filter(self._would_go_on, set(shells) - trapping)
        processes.send_parents_first((each.pid for each in going_on), signal.SIGTERM)
        processes.send_parents_first((each.pid for each in trapping), _UNTRAPPED, signal.SIGCONT)
        # Without its filters, a trap on EXIT would die of its first line of output.
        if trapping or any(each.inputs_from([*cleaning_up]) for each in filters):
            self._signal(each.pid for each in set(tree.all) - filters - self._programs - trapping)
            yield from _until_gone(cleaning_up - filters, self._launch["grace_ms"])
            yield from _until_gone(filters, _DRAIN_MS)
        self._signal_all()

    def _until_the_programs_exit(self) -> "Iterator[None]":
        patience = min(_IDLE_MS, self._launch["grace_ms"] // 4)
        parents = {each for each in self._programs if any(fork.parent == each.pid for fork in self._forks)}
        idle = False
        while parents and not idle:
            before = _cpu_ms(parents)
            yield from _until_gone(parents, patience)
            parents = {each for each in parents if processes.is_running(each.pid)}
            idle = 0 <= _cpu_ms(parents) - before <= patience * _IDLE_PART_OF_A_CORE * len(parents)
        if parents:
            self._signal(each.pid for each in self._forks)
        tree = self._tree
        # A program waits for a wrapper below it, which therefore ends with its own programs.
        inner = {each for each in self._wrappers if not self._programs.isdisjoint(tree.ancestors(each))}
        for _ in _until_gone(self._programs, self._launch["grace_ms"]):
            running = (each for each in self._programs if inner and processes.is_running(each.pid))
            done = inner.difference(self._programs, *map(tree.ancestors, running))
            processes.send_parents_first((each.pid for each in done), signal.SIGTERM, signal.SIGCONT)
            inner -= done
            yield

    def _open_inputs_of_wrappers(self) -> list[int]:
        running = [each for each in self._tree.all if each not in self._wrappers]
        paths = {pipe: path for each in self._wrappers for pipe, path in each.inputs_from(self._tree.all).items()}
        opened = []
        # A wrapper may also hold a pipe that a filter reads.
        for pipe in paths.keys() - {pipe for each in running for pipe in each.pipes(0)}:
            with contextlib.suppress(OSError):
                opened.append(os.open(paths[pipe], os.O_RDONLY | os.O_NONBLOCK))
        return opened

    def _signal(self, pids: "Iterable[int]") -> None:
        processes.send_parents_first(pids, self._number, signal.SIGCONT)

    def _would_go_on(self, shell: Process) -> bool:
        """Tells whether a shell would survive the signal.

        bash ignores SIGQUIT, and also SIGINT if its command has survived that.
        """
        if self._number == signal.SIGQUIT:
            return self._number in shell.ignored
        return self._number == signal.SIGINT and shell.program == "bash" and shell in self._wrappers


def _until_gone(awaited: set[Process], longest_ms: int) -> "Iterator[None]":
    until = files.uptime() + longest_ms
    while files.uptime() < until and any(processes.is_running(each.pid) for each in awaited):
        yield


def _cpu_ms(programs: set[Process]) -> int:
    """Returns the CPU time that those of the processes which still run have used so far."""
    ticks = 0
    for each in programs:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, processes.stat(each.pid)[1][11:13]))
    return ticks * 1000 // os.sysconf("SC_CLK_TCK")
