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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from allot_agent.supervisor.files import Record

_SHELLS = {"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish", "busybox"}
_WRAPPERS = {"timeout", "make", "uv", "pixi", "conda", "mamba", "micromamba", "starter", "starter-suid"}
"""They catch the signal only to pass it on, some to their whole process group. The starters are Apptainer's."""
_WORKERS = {"pt_data_worker", "wandb-core", "squashfuse", "squashfuse_ll", "fuse-overlayfs"}
"""They catch the signal only to exit, which their program takes for an error."""
_RANK_VARIABLES = {b"TORCHELASTIC_RUN_ID", b"CROSS_RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK"}
"""torchrun, DeepSpeed, Open MPI and MPICH set these for the ranks that they start."""
_OF_AN_ENSEMBLE = {"allot-worker", "allot-manager"}
"""They wait for their tasks, and take none that ends after the signal for finished."""
_UNTRAPPED = signal.SIGVTALRM
"""No script has a trap on it, so bash runs the one on EXIT and ends."""
_FORKED_WITHOUT_EXEC = 0x40
_DRAIN_MS = 2000
"""How long filters and launchers get to end by themselves, once the programs have."""
_IDLE_MS, _IDLE_PART_OF_A_CORE = 3000, 0.05
"""A program that does so little for so long after the signal is taken to be waiting for its forks."""


class _Process:
    def __init__(self, pid: int) -> None:
        """Raises `OSError` if it is gone."""
        name, fields = processes.stat(pid)
        self.pid, self.parent, self.name = pid, int(fields[1]), name
        self.is_fork = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
        self.blocked, self.ignored, self.caught = (_signals_in(int(mask)) for mask in fields[29:32])
        self.program = os.path.basename(_link(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
        self.is_shell = self.program in _SHELLS
        names = {entry.partition(b"=")[0] for entry in processes.environment(pid)}
        self.rank_variables, self.has_ensemble_key = _RANK_VARIABLES & names, b"ALLOT_ENSEMBLE_KEY" in names

    def handles(self, number: int) -> bool:
        if self.is_shell:
            # Any shell catches SIGINT, and bash with a trap on EXIT catches every deadly signal.
            return number in self.caught and number != signal.SIGINT and signal.SIGSYS not in self.caught
        return number in self.caught | self.blocked and self.name not in _WRAPPERS | _WORKERS

    def pipes(self, *descriptors: object) -> set[str]:
        links = (_link(f"/proc/{self.pid}/fd/{each}") for each in descriptors)
        return {link for link in links if link.startswith("pipe:")}

    def inputs_from(self, others: "list[_Process]") -> dict[str, str]:
        """The pipes through which it reads their output, each with a path by which it can be opened."""
        try:
            folder = f"/proc/{self.pid}/fd"
            held = {_link(f"{folder}/{name}"): f"{folder}/{name}" for name in os.listdir(folder)}
        except OSError:
            return {}
        written = {pipe for each in others for pipe in each.pipes(1, 2)} - self.pipes(1, 2)
        return {pipe: path for pipe, path in held.items() if pipe in written}


class _Tree:
    def __init__(self, pids: set[int]) -> None:
        self.by_pid: dict[int, _Process] = {}
        for pid in pids:
            try:
                self.by_pid[pid] = _Process(pid)
            except OSError:
                continue
        self.all = list(self.by_pid.values())

    def ancestors(self, process: _Process) -> list[_Process]:
        found: list[_Process] = []
        while (parent := self.by_pid.get(process.parent)) and parent not in found:
            found.append(process := parent)
        return found

    def launchers(self) -> set[_Process]:
        """Those above a rank, short of shells. Each would pass the signal on to its ranks' workers too."""
        ranks = (each for each in self.all if each.rank_variables)
        above = {each for rank in ranks for each in self.ancestors(rank) if rank.rank_variables - each.rank_variables}
        return {each for each in above if not each.is_shell and each.name not in _WRAPPERS}

    def handlers(self, number: int) -> tuple[set[_Process], set[_Process]]:
        """The programs, and apart from them the forks that have inherited a handler, and might save a stale state."""
        found = {each for each in self.all if each.handles(number)} - self.launchers()
        forks = {each for each in found if each.is_fork and not each.is_shell and self.by_pid.get(each.parent) in found}
        return found - forks, forks

    def ensemble(self) -> set[_Process]:
        """Its workers and managers, with their tasks."""
        return {each for each in self.all if any(up.name in _OF_AN_ENSEMBLE for up in (each, *self.ancestors(each)))}

    def foreground_of_traps(self, handlers: set[_Process]) -> list[_Process]:
        """A shell runs its trap only once its foreground command has ended."""
        waiting = {each for each in handlers if each.is_shell}.difference(*map(self.ancestors, handlers))
        below = (each for each in self.all if not waiting.isdisjoint(self.ancestors(each)))
        # A script starts its background commands with SIGQUIT ignored.
        return [each for each in below if signal.SIGQUIT not in each.ignored or each.is_shell]


class GracefulStop:
    """Made when the stop begins. `advance` then takes it further, until every process has had the signal."""

    def __init__(self, launch: "Record", leader: int, errands: set[int]) -> None:
        self._launch, self._leader, self._number = launch, leader, launch["stop_signal"]
        members = container.members(launch) if container.is_by_an_engine(launch) else {}
        inside = {pid for pid, is_init in members.items() if not is_init}
        self._tree = tree = _Tree(inside or processes.descendants({os.getpid()}, processes.table()) - errands)
        (programs, forks), ensemble = tree.handlers(self._number), tree.ensemble()
        self._programs, self._forks = programs | ensemble, forks - ensemble
        if any(each.has_ensemble_key for each in tree.all):
            # Its replicas wait for processes that may not yet have their handlers, so all get the signal at once.
            self._programs = self._forks = set()
        above = {each for program in self._programs for each in tree.ancestors(program)}
        self._wrappers = above - self._programs - self._forks - tree.launchers()
        for each in self._wrappers:
            processes.send(each.pid, signal.SIGSTOP)
        self.outputs = self._open_inputs_of_wrappers()
        """Descriptors for the supervisor to read into the log."""
        self._signal(errands if self._programs else ())
        self._signal(each.pid for each in (*self._programs, *tree.foreground_of_traps(self._programs)))
        self._steps = self._rest()

    def advance(self) -> bool:
        """Returns whether every process has now been signalled."""
        return next(self._steps, True) is True

    def _rest(self) -> "Iterator[None]":
        """It yields whenever it has to wait."""
        tree = self._tree
        yield from self._until_the_programs_exit()
        filters = {each for each in tree.all if each.pipes(0)} - self._wrappers
        yield from _until_gone(filters | tree.launchers() if self._programs else set(), _DRAIN_MS)
        shells = [each for each in tree.all if each.is_shell]
        cleaning_up = {each for each in shells if signal.SIGSYS in each.caught}
        trapping = {each for each in cleaning_up if traps.is_trapped_with_exit(each.pid, self._number)}
        going_on = filter(self._would_go_on, set(shells) - trapping)
        processes.send_parents_first((each.pid for each in going_on), signal.SIGTERM)
        processes.send_parents_first((each.pid for each in trapping), _UNTRAPPED, signal.SIGCONT)
        # Without its filters, a trap on EXIT would die of its first line of output.
        if trapping or any(each.inputs_from([*cleaning_up]) for each in filters):
            self._signal(each.pid for each in set(tree.all) - filters - self._programs - trapping)
            yield from _until_gone(cleaning_up - filters, self._launch["grace_ms"])
            yield from _until_gone(filters, _DRAIN_MS)
        container.signal_job(self._launch, self._leader, self._number)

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
            done = inner.difference(*map(tree.ancestors, running))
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

    def _would_go_on(self, shell: _Process) -> bool:
        """bash ignores SIGQUIT, and also SIGINT if its command has survived that."""
        if self._number == signal.SIGQUIT:
            return self._number in shell.ignored
        return self._number == signal.SIGINT and shell.program == "bash" and shell in self._wrappers


def _until_gone(awaited: set[_Process], longest_ms: int) -> "Iterator[None]":
    until = files.uptime() + longest_ms
    while files.uptime() < until and any(processes.is_running(each.pid) for each in awaited):
        yield


def _cpu_ms(programs: set[_Process]) -> int:
    """Used so far, by those that are left."""
    ticks = 0
    for each in programs:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, processes.stat(each.pid)[1][11:13]))
    return ticks * 1000 // os.sysconf("SC_CLK_TCK")


def _signals_in(mask: int) -> set[int]:
    return {number for number in range(1, 32) if mask >> (number - 1) & 1}


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
