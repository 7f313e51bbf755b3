"""Sorts a job's processes by the part that they play when it is stopped: programs, their forks, and plumbing."""

import os
import signal

from allot_agent.supervisor.linux import processes

_SHELLS = {"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish", "busybox"}
_WRAPPERS = {"timeout", "make", "uv", "pixi", "conda", "mamba", "micromamba", "starter", "starter-suid"}
"""These catch the signal only to pass it on, some to their whole process group. The starters are Apptainer's."""
_WORKERS = {"pt_data_worker", "wandb-core", "squashfuse", "squashfuse_ll", "fuse-overlayfs"}
"""These catch the signal only to exit, which their program takes for an error."""
_RANK_VARIABLES = {b"TORCHELASTIC_RUN_ID", b"CROSS_RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK"}
"""torchrun, DeepSpeed, Open MPI and MPICH set these for the ranks that they start."""
_SIGNALLED_WITH_DESCENDANTS = {"allot-worker", "allot-manager"}
"""These count as programs, and so does all below them. An ensemble's processes wait for their tasks, and take none
that ends after the signal for finished."""
_SIGNALLED_ALL_AT_ONCE = {b"ALLOT_ENSEMBLE_KEY"}
"""If any process has one of these variables, no program goes first. The replicas of an ensemble's job wait for
processes that may not have their handlers yet."""
_FORKED_WITHOUT_EXEC = 0x40


class Process:
    """Holds what /proc says about one process, as far as that bears on how to stop it."""

    def __init__(self, pid: int) -> None:
        """Raises `OSError` if it is gone."""
        name, fields = processes.stat(pid)
        self.pid, self.parent, self.name = pid, int(fields[1]), name
        self.is_fork = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
        self.blocked, self.ignored, self.caught = (_signals_in(int(mask)) for mask in fields[29:32])
        self.program = os.path.basename(_link(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
        self.is_shell = self.program in _SHELLS
        self.variables = {entry.partition(b"=")[0] for entry in processes.environment(pid)}
        self.rank_variables = _RANK_VARIABLES & self.variables

    @property
    def has_exit_trap(self) -> bool:
        """Tells whether it is a bash with a trap on EXIT, which catches every deadly signal."""
        return self.is_shell and signal.SIGSYS in self.caught

    def handles(self, number: int) -> bool:
        if self.is_shell:
            # Any shell catches SIGINT.
            return number in self.caught and number != signal.SIGINT and not self.has_exit_trap
        return number in self.caught | self.blocked and self.name not in _WRAPPERS | _WORKERS

    def pipes(self, *descriptors: object) -> set[str]:
        links = (_link(f"/proc/{self.pid}/fd/{each}") for each in descriptors)
        return {link for link in links if link.startswith("pipe:")}

    def inputs_from(self, others: "list[Process]") -> dict[str, str]:
        """Returns the pipes through which it reads the others' output, each with a path by which it can be opened."""
        try:
            folder = f"/proc/{self.pid}/fd"
            held = {_link(f"{folder}/{name}"): f"{folder}/{name}" for name in os.listdir(folder)}
        except OSError:
            return {}
        written = {pipe for each in others for pipe in each.pipes(1, 2)} - self.pipes(1, 2)
        return {pipe: path for pipe, path in held.items() if pipe in written}


class ProcessTree:
    """Holds a job's processes as they were at the moment that its stop began."""

    def __init__(self, pids: set[int]) -> None:
        self.by_pid: dict[int, Process] = {}
        for pid in pids:
            try:
                self.by_pid[pid] = Process(pid)
            except OSError:
                continue
        self.all = list(self.by_pid.values())

    def ancestors(self, process: Process) -> list[Process]:
        found: list[Process] = []
        while (parent := self.by_pid.get(process.parent)) and parent not in found:
            found.append(process := parent)
        return found

    def launchers(self) -> set[Process]:
        """Returns the launchers: the processes above a rank, but for shells.

        Each would pass the signal on to its ranks' workers too.
        """
        ranks = (each for each in self.all if each.rank_variables)
        above = {each for rank in ranks for each in self.ancestors(rank) if rank.rank_variables - each.rank_variables}
        return {each for each in above if not each.is_shell and each.name not in _WRAPPERS}

    def programs_and_forks(self, number: int) -> tuple[set[Process], set[Process]]:
        """Returns the programs, which get the signal first, and apart from them the forks of programs.

        A fork has only inherited its handler, and might save a stale state.
        """
        if any(each.variables & _SIGNALLED_ALL_AT_ONCE for each in self.all):
            return set(), set()
        found = {each for each in self.all if each.handles(number)} - self.launchers()
        forks = {each for each in found if each.is_fork and not each.is_shell and self.by_pid.get(each.parent) in found}
        together = set(filter(self._is_in_a_signalled_subtree, self.all))
        return (found - forks) | together, forks - together

    def _is_in_a_signalled_subtree(self, process: Process) -> bool:
        return any(each.name in _SIGNALLED_WITH_DESCENDANTS for each in (process, *self.ancestors(process)))

    def foreground_of_traps(self, handlers: set[Process]) -> list[Process]:
        """Returns the foreground commands of shells that trap the signal, since a shell runs its trap only once that
        has ended.
        """
        waiting = {each for each in handlers if each.is_shell}.difference(*map(self.ancestors, handlers))
        below = (each for each in self.all if not waiting.isdisjoint(self.ancestors(each)))
        # A script starts its background commands with SIGQUIT ignored.
        return [each for each in below if signal.SIGQUIT not in each.ignored or each.is_shell]


def _signals_in(mask: int) -> set[int]:
    return {number for number in range(1, 32) if mask >> (number - 1) & 1}


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
