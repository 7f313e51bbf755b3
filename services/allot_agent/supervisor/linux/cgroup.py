"""Sets limits on CPU, memory, processes and devices, under cgroups v2 or v1, where the host lets us make a group."""

import os

from allot_agent.supervisor.linux import device_filter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

UNIT, SUPERVISORS = "system.slice/allot-jobs.service", "supervisors"
"""These are the group that systemd delegates under v2, and the one in it for every process that is no job."""

_PERIOD = 100_000


class Cgroup:
    """This is one named cgroup. Under v1 it stands for a group of that name under each controller."""

    def __init__(self, name: str, root: str = "/sys/fs/cgroup") -> None:
        self._is_v2 = os.path.exists(f"{root}/cgroup.controllers")
        if self._is_v2:
            self._is_delegated = root == "/sys/fs/cgroup" and is_under_systemd()
            self._parents = [f"{root}/{UNIT}"] if self._is_delegated else [root, f"{root}/allot"]
            self._cpu = self._memory = self._pids = self._devices = f"{self._parents[-1]}/{name}"
        else:
            self._parents, self._is_delegated = [], False
            # A process that is inside the group already must not look for it below itself.
            own, kinds = _read("/proc/self/cgroup").replace(f"/{name}", ""), ("cpu", "memory", "pids", "devices")
            self._cpu, self._memory, self._pids, self._devices = (
                f"{_v1_group(own, root, kind)}/{name}" for kind in kinds
            )
        self._root, self._folders = root, {self._cpu, self._memory, self._pids, self._devices}
        self._limit_reached: int | None = None

    @classmethod
    def of_supervisors(cls) -> "Cgroup":
        """Returns the group that holds the supervisors. It exists only under systemd with cgroups v2."""
        return cls(SUPERVISORS)

    def limit(self, millicpus: int, cap_cpus: bool, memory: int | None) -> list[str]:
        """Limits CPU and memory, and returns the limits that could not be set.

        CPUs are a weight, and also a ceiling if `cap_cpus`.
        """
        self._create("cpu", self._cpu)
        self._create("memory", self._memory)
        quota = max(1000, millicpus * _PERIOD // 1000)
        if self._is_v2:
            _write(f"{self._cpu}/cpu.weight", max(1, min(10_000, millicpus // 100)))
            cpus_hold = not cap_cpus or _write(f"{self._cpu}/cpu.max", f"{quota} {_PERIOD}")
            memory_holds = memory is None or _write(f"{self._memory}/memory.max", memory)
            swap = ("memory.swap.max", 0)
        else:
            _write(f"{self._cpu}/cpu.shares", max(2, millicpus))
            cpus_hold = not cap_cpus or _write(f"{self._cpu}/cpu.cfs_quota_us", quota)
            memory_holds = memory is None or _write(f"{self._memory}/memory.limit_in_bytes", memory)
            swap = ("memory.memsw.limit_in_bytes", memory or 0)
        if memory is not None:
            _write(f"{self._memory}/{swap[0]}", swap[1])
        return [name for name, holds in (("CPU", cpus_hold), ("memory", memory_holds)) if not holds]

    def limit_processes(self, most: int) -> list[str]:
        """Limits the number of processes and threads, and returns the limits that could not be set."""
        self._create("pids", self._pids)
        return [] if _write(f"{self._pids}/pids.max", self.processes_allowed(most)) else ["processes"]

    def deny_devices(self, devices: "Sequence[Sequence[int]]") -> None:
        """Forbids character devices, each given by its major and minor number.

        Raises `OSError` if that cannot be done.
        """
        self._create("", self._devices)
        if self._is_v2:
            device_filter.deny(self._devices, devices)
            return
        with open(f"{self._devices}/devices.deny", "r+b", buffering=0) as file:
            for major, minor in devices:
                file.write(b"c %d:%d rwm" % (major, minor))

    def processes_allowed(self, most: int) -> int:
        """Cuts a limit to half of what the host or a group above allows, so that the agent can always start its own
        processes.
        """
        paths, above = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"], self._pids
        while (above := os.path.dirname(above)).startswith(self._root):
            paths.append(f"{above}/pids.max")
        return min([most, *(int(text) // 2 for path in paths if (text := _read(path).strip()).isdecimal())])

    def forbid_new_processes(self) -> None:
        """Keeps the job from forking while it is being killed, since each process that dies would make room for
        another.
        """
        self._limit_reached = self.process_limit_reached()
        _write(f"{self._pids}/pids.max", 0)

    def process_limit_reached(self) -> int:
        """Returns the limit on processes if it has kept one from starting, and otherwise 0."""
        if self._limit_reached is not None:
            return self._limit_reached
        most = _read(f"{self._pids}/pids.max").strip()
        return int(most) if most.isdecimal() and _has_happened(f"{self._pids}/pids.events", "max") else 0

    def enter(self) -> bool:
        """Moves this process into the group, and returns whether the rules on devices now hold.

        Call it with one thread.
        """
        # Under v1, moving only that thread spares a wait for every CPU.
        name = "cgroup.procs" if self._is_v2 else "tasks"
        return self._devices in [folder for folder in self._folders if _write(f"{folder}/{name}", 0)]

    def processes(self) -> set[int]:
        return {int(pid) for folder in self._folders for pid in _read(f"{folder}/cgroup.procs").split()}

    def ran_out_of_memory(self) -> bool:
        return _has_happened(f"{self._memory}/{'memory.events' if self._is_v2 else 'memory.oom_control'}", "oom_kill")

    def remove(self) -> None:
        for folder in self._folders:
            try:
                os.rmdir(folder)
            except OSError:
                continue

    def _create(self, controller: str, folder: str) -> None:
        for parent in self._parents:
            if not self._is_delegated:
                _make(parent)
            if controller:
                _write(f"{parent}/cgroup.subtree_control", f"+{controller}")
        _make(folder)


def is_under_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def vacate(group: str, child: str) -> None:
    """Moves a group's processes to a child, since under v2 a group that holds any can have no working children."""
    if os.path.exists(f"{group}/cgroup.type"):  # The host's own root has none, and is exempt.
        _make(f"{group}/{child}")
        for pid in _read(f"{group}/cgroup.procs").split():
            _write(f"{group}/{child}/cgroup.procs", pid)


def _has_happened(path: str, event: str) -> bool:
    return any(line.startswith(f"{event} ") and line != f"{event} 0" for line in _read(path).splitlines())


def _v1_group(own: str, root: str, controller: str) -> str:
    """Returns the agent's own group.

    Jobs' groups are made inside it, so that any limit on the agent binds its jobs too.
    """
    for line in own.splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") and os.path.isdir(f"{root}/{controller}{path}"):
            return f"{root}/{controller}{path}"
    return f"{root}/{controller}"


def _make(folder: str) -> None:
    try:
        os.mkdir(folder)
    except OSError:
        return


def _write(path: str, value: object) -> bool:
    try:
        with open(path, "r+b", buffering=0) as file:
            file.write(str(value).encode())
    except OSError:
        return False
    return True


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode()
    except OSError:
        return ""
