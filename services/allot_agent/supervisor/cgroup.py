"""Limits on CPU and memory, under cgroups v2 or v1, where the host lets us make a group."""

import os

_PERIOD = 100_000


class Cgroup:
    def __init__(self, name: str, root: str = "/sys/fs/cgroup") -> None:
        self._is_v2 = os.path.exists(f"{root}/cgroup.controllers")
        if self._is_v2:
            self._parents = [root, f"{root}/allot"]
            self._cpu = self._memory = f"{root}/allot/{name}"
        else:
            self._parents = []
            self._cpu, self._memory = (f"{_own_v1_group(root, kind)}/{name}" for kind in ("cpu", "memory"))
        self._folders = {self._cpu, self._memory}

    def limit(self, millicpus: int, cap_cpus: bool, memory: int | None) -> list[str]:
        """CPUs are a weight, and also a ceiling if `cap_cpus`. Returns the limits that could not be set."""
        for parent in self._parents:
            _make(parent)
            for controller in ("cpu", "memory"):
                _write(f"{parent}/cgroup.subtree_control", f"+{controller}")
        for folder in self._folders:
            _make(folder)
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

    def enter(self) -> None:
        for folder in self._folders:
            _write(f"{folder}/cgroup.procs", os.getpid())

    def processes(self) -> set[int]:
        return {int(pid) for folder in self._folders for pid in _read(f"{folder}/cgroup.procs").split()}

    def ran_out_of_memory(self) -> bool:
        events = _read(f"{self._memory}/{'memory.events' if self._is_v2 else 'memory.oom_control'}")
        return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in events.splitlines())

    def remove(self) -> None:
        for folder in self._folders:
            try:
                os.rmdir(folder)
            except OSError:
                continue


def _own_v1_group(root: str, controller: str) -> str:
    """Groups are made inside the agent's own, so that any limit on the agent binds its jobs too."""
    for line in _read("/proc/self/cgroup").splitlines():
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
        with open(path, encoding="utf-8") as file:
            return file.read()
    except OSError:
        return ""
