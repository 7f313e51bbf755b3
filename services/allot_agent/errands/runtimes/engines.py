"""Runs a replica under Podman or Docker, which run with the agent's rights and differ in a few options."""

import abc
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from allot_agent.devices import device_numbers
from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes import engine_images
from allot_agent.errands.runtimes.base import Runtime
from allot_agent.errands.runtimes.cdi import troubles_with_cdi
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_protocol.wire.replicas import ImageAccess

_SHARED_MEMORY_IF_UNLIMITED = 2**30
_INFINIBAND = Path("/dev/infiniband")
_LONGEST_PART = 15_000
"""A number of characters, each of up to four bytes. Docker reads no line of over 64 KiB from a file of variables."""
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})
_NO_OTHER_GPUS = "--env=NVIDIA_VISIBLE_DEVICES=void"
_ENTERING = 'eval "$ALLOT_JOIN_PARTS"; cd "$0" && exec "$@"'


class Engine(Runtime):
    """Runs containers through Docker's command line. Its subclasses supply the options in which engines differ."""

    is_engine = True
    # Once the container's init process runs, it reports a program that it does not find with another code.
    own_exit_codes = (125, 126, 127)
    _LOCKED_MEMORY: str
    """The option that leaves locked memory unlimited, which InfiniBand needs."""
    _DETACH_KEYS: str

    def get_image(self, replica: Replica, access: ImageAccess) -> None:
        replica.launch["container"]["image"] = engine_images.get(replica, access)

    def exec_job(self, replica: Replica, env: dict[str, str]) -> NoReturn:
        command = self._run_command(replica, env)
        os.chdir(replica.folder)  # Podman leaves files where it was started.
        os.execv(command[0], command)

    def start_in_job(
        self, replica: Replica, command: list[str], env: Callable[[], dict[str, str]], term: str | None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        options = [
            "--interactive",
            f"--detach-keys={self._DETACH_KEYS}",
            *(["--tty", f"--env=TERM={term}"] if term else []),
        ]
        inside = [replica.launch["cgroup"], *_entering(replica), *command]
        return subprocess.Popen([self.program, "exec", *options, *inside], **streams)

    def devices(self, container: dict[str, Any]) -> list[str]:
        """Returns the options that give a container its GPUs and InfiniBand, without which NCCL falls back to TCP.

        They also set a variable that keeps NVIDIA's runtime from adding other GPUs.
        """
        infiniband = [f"--device={_INFINIBAND}"] if any(_INFINIBAND.glob("uverbs*")) else []
        return infiniband + (self._gpus(container) if container["devices"] else [_NO_OTHER_GPUS])

    @abc.abstractmethod
    def _gpus(self, container: dict[str, Any]) -> list[str]: ...

    def _groups(self, replica: Replica) -> list[str]:
        return [f"--group-add={group}" for group in replica.groups]

    @property
    def _common_options(self) -> list[str]:
        # SELinux would keep it from the GPUs and from its folders, which on shared storage must not be relabelled.
        return ["--init", "--network=host", self._LOCKED_MEMORY, "--security-opt=label=disable"]

    def _run_command(self, replica: Replica, env: dict[str, str]) -> list[str]:
        launch, account = replica.launch, replica.account
        container, limits = launch["container"], launch["container"]["limits"]
        shared_memory = container["shm_size"] or (limits["memory"] or 2 * _SHARED_MEMORY_IF_UNLIMITED) // 2
        processes = Cgroup(launch["cgroup"]).processes_allowed(launch["processes"])
        return [
            *(self.program, "run", f"--name={launch['cgroup']}", "--entrypoint=", "--log-driver=none"),
            *(f"--user={account.pw_uid}:{account.pw_gid}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--shm-size={shared_memory}", f"--pids-limit={processes}", "--no-healthcheck"),
            *(*self._groups(replica), *self._common_options, *self.devices(container)),
            *([f"--memory={limits['memory']}", f"--memory-swap={limits['memory']}"] if limits["memory"] else []),
            *([f"--cpus={limits['millicpus'] / 1000}"] if limits["cap_cpus"] else []),
            *(f"--volume={mount}" for mount in (f"{replica.job_dir}:{replica.job_dir}", *container["mounts"])),
            *(["--interactive", "--tty", f"--detach-keys={self._DETACH_KEYS}"] if launch["session"] else []),
            *(f"--env-file={_in_memory(env)}", container["image"], *_entering(replica), *replica.command),
        ]

    def _trouble_with(self, arguments: list[str], seconds: float, has_failed: Callable[[int], bool]) -> str | None:
        try:
            with tempfile.TemporaryDirectory() as empty:
                command = [self.program, *arguments]
                result = subprocess.run(command, capture_output=True, text=True, timeout=seconds, cwd=empty)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{self.program} does not run ({error})"
        if has_failed(result.returncode):
            return f"{self.program} cannot start a container ({result.stderr.strip()[-200:]})"
        return None


class Podman(Engine):
    """Runs containers with Podman, which finds GPUs through the Container Device Interface (CDI)."""

    title = "Podman"
    _LOCKED_MEMORY, _DETACH_KEYS = "--ulimit=host", ""

    def trouble(self, gpus: Sequence[str], seconds: float) -> str | None:
        with tempfile.TemporaryDirectory() as empty:
            trial = ["run", "--rm", *self._common_options, "--rootfs", empty, "none"]
            found = self._trouble_with(trial, seconds, lambda code: code in self.own_exit_codes)
        return found or (next(troubles_with_cdi(gpus), None) if gpus else None)

    def _gpus(self, container: dict[str, Any]) -> list[str]:
        return [*(f"--device=nvidia.com/gpu={uuid}" for uuid in container["devices"]), _NO_OTHER_GPUS]

    def _groups(self, replica: Replica) -> list[str]:
        return super()._groups(replica) if os.geteuid() == 0 else ["--userns=keep-id"]


class Docker(Engine):
    """Runs containers with Docker, which finds GPUs through the NVIDIA Container Toolkit."""

    title = "Docker"
    _LOCKED_MEMORY = "--ulimit=memlock=-1:-1"
    # It takes no keys for its usual ones, and would swallow Ctrl-P. So it gets some that nobody types.
    _DETACH_KEYS = "ctrl-^,ctrl-@,ctrl-^,ctrl-@"

    def trouble(self, gpus: Sequence[str], seconds: float) -> str | None:
        lacks_toolkit = gpus and not shutil.which("nvidia-container-runtime-hook")
        remedy = "Docker cannot reach the GPUs; install the NVIDIA Container Toolkit" if lacks_toolkit else None
        return self._trouble_with(["info"], seconds, bool) or remedy

    def _gpus(self, container: dict[str, Any]) -> list[str]:
        """Uses --gpus, since Docker has CDI on only from 28.3.

        The devices are named as well, since a reload of systemd takes away those that only --gpus has given.
        """
        uuids, named = ",".join(container["devices"]), device_numbers.paths_of(container["device_numbers"])
        return [
            f'--gpus="device={uuids}"',
            *(f"--device={path}" for path in named),
            f"--env=NVIDIA_VISIBLE_DEVICES={uuids}",
        ]


def _entering(replica: Replica) -> list[str]:
    """Returns a prefix that enters the job's folder. The engine's own option would enter it, or make it, as root."""
    return ["/bin/sh", "-c", _ENTERING, str(replica.workdir)]


def _in_memory(env: dict[str, str]) -> str:
    """Writes the variables to a file in memory, and returns its path.

    Anyone could read them on the command line, and in the engine's environment they would steer a process of root's.
    """
    with open(descriptor := os.memfd_create("env", 0), "w", closefd=False) as file:
        file.writelines(f"{name}={value}\n" for name, value in _in_short_lines(env).items())
    return f"/proc/self/fd/{descriptor}"


def _in_short_lines(env: dict[str, str]) -> dict[str, str]:
    """Splits a value that is long or has line breaks into escaped parts, which the container's shell joins again."""
    lines, script = dict[str, str](), ""
    for name, value in env.items():
        if len(value) <= _LONGEST_PART and "\n" not in value and "\r" not in value:
            lines[name] = value
            continue
        escaped = value.translate(_ESCAPES)
        starts = range(0, len(escaped), _LONGEST_PART)
        lines |= (parts := {f"ALLOT_PART_{len(lines)}_{at}": escaped[at : at + _LONGEST_PART] for at in starts})
        # The full stop keeps the shell from dropping line breaks at the end.
        joined = f'''{name}=$(printf %b. "${"$".join(parts)}"); export {name}="${{{name}%.}}"'''
        script += f"{joined}; unset {' '.join(parts)}; "
    return lines | {"ALLOT_JOIN_PARTS": f"{script}unset ALLOT_JOIN_PARTS"}
