"""Runs a replica under Apptainer."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from allot_agent.errands import caches
from allot_agent.errands.replica import Replica
from allot_agent.errands.runtimes.base import Runtime
from allot_agent.supervisor import child
from allot_protocol.base import images
from allot_protocol.wire.replicas import ImageAccess

_ENTERING = 'cd "$0" && exec "$@"'
_FOR_PULLS = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")


class Apptainer(Runtime):
    """Runs a container as the job's owner, in the job's own cgroup and below its supervisor."""

    title, runs_image_files = "Apptainer", True

    def get_image(self, replica: Replica, access: ImageAccess) -> None:
        name = replica.launch["container"]["image"]
        child.make_own_folder(str(replica.cache), replica.account, "--cache-dir")
        if images.is_a_file(name):
            with replica.as_its_owner():
                if not os.access(file := Path(name), os.R_OK, effective_ids=True):
                    raise child.LaunchError(f"the node cannot read the image {name}; put it on shared storage")
        else:
            file = (self._pull_for_all if access.is_shared else self._pull_as_owner)(
                replica, access, images.in_full(name)
            )
        replica.image_link.symlink_to(file)

    def trouble(self, gpus: Sequence[str], seconds: float) -> str | None:
        try:
            result = subprocess.run([self.program, "buildcfg"], capture_output=True, text=True, timeout=seconds)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{self.program} does not run ({error})"
        return f"{self.program} does not run ({result.stderr.strip()[-200:]})" if result.returncode else None

    def exec_job(self, replica: Replica, env: dict[str, str]) -> NoReturn:
        command = self._exec(replica, replica.command)
        child.switch_to(replica.account, 1)
        child.execute(command, self._passing_on(replica, env))

    def start_in_job(
        self, replica: Replica, command: list[str], env: Callable[[], dict[str, str]], term: str | None, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        """Starts the command in a second container of the same image.

        The two share the network, the processes and the folders.
        """
        variables = self._passing_on(replica, env() | ({"TERM": term} if term else {}))
        return subprocess.Popen(self._exec(replica, command), env=variables, **replica.owner_options, **streams)

    def _exec(self, replica: Replica, command: list[str]) -> list[str]:
        container = replica.launch["container"]
        return [
            *(self.program, "--silent", "exec", "--cleanenv", "--no-eval", "--no-privs", "--no-mount=cwd,hostfs"),
            *(f"--home={replica.job_dir}", "--cwd=/", *(["--nv"] if container["devices"] else [])),
            *(f"--bind={mount}" for mount in container["mounts"]),
            *(str(replica.image_link.readlink()), "/bin/sh", "-c", _ENTERING, str(replica.workdir), *command),
        ]

    def _passing_on(self, replica: Replica, env: dict[str, str]) -> dict[str, str]:
        """Returns Apptainer's own variables, with the job's under the prefix by which it passes them on."""
        marks = {name: value for name, value in env.items() if name.startswith("ALLOT_")}
        passed = {f"APPTAINERENV_{name}": value for name, value in env.items() if name != "HOME"}
        return self._own_variables(replica.cache) | marks | passed

    def _own_variables(self, home: Path) -> dict[str, str]:
        """Returns the variables for Apptainer itself, which finds helpers such as squashfuse beside it or in the
        agent's PATH.
        """
        return {"PATH": f"{Path(self.program).parent}:{os.environ['PATH']}", "HOME": str(home)}

    def _pull_as_owner(self, replica: Replica, access: ImageAccess, image: str) -> Path:
        folder = replica.cache / caches.IMAGES / _digest(f"{access.owner} {image}")
        env = self._own_variables(replica.cache) | {n: v for n, v in os.environ.items() if n.lower() in _FOR_PULLS}
        if access.credentials:
            user, _, password = access.credentials.strip().partition(":")
            env |= {"APPTAINER_DOCKER_USERNAME": user, "APPTAINER_DOCKER_PASSWORD": password}
        with replica.as_its_owner():
            folder.mkdir(parents=True, exist_ok=True)
            with caches.hold(folder) as in_use:
                os.set_inheritable(os.dup(in_use.fileno()), True)  # So that it is not removed while the job runs.
            if (file := folder / "image.sif").exists():
                return file
        if self._pull(image, draft := folder / f"{os.getpid()}.sif", env, replica.owner_options):
            with replica.as_its_owner():
                return draft.replace(file)
        raise child.LaunchError(images.not_pulled(image, is_shared=False))

    def _pull_for_all(self, replica: Replica, _: ImageAccess, image: str) -> Path:
        folder = replica.cache.with_name(caches.SHARED) / caches.IMAGES / _digest(image)
        for each in (folder.parents[1], folder.parent):
            each.mkdir(0o711, exist_ok=True)
        with caches.hold(folder) as in_use:
            os.dup(in_use.fileno())  # This holds it until the job starts. From then on the agent sees its link.
        folder.mkdir(0o711, exist_ok=True)
        if (file := folder / "image.sif").exists():
            return file
        with tempfile.TemporaryDirectory(dir=folder) as private:
            env = os.environ | {"PATH": self._own_variables(folder)["PATH"]}
            if not self._pull(image, draft := Path(private, "image.sif"), env, {}):
                raise child.LaunchError(images.not_pulled(image, is_shared=True))
            return draft.replace(file)

    def _pull(self, image: str, file: Path, env: dict[str, str], options: dict[str, Any]) -> bool:
        """Pulls an image into a file. It is unpacked beside that file, since /tmp may be too small."""
        command = [self.program, "--quiet", "pull", "--disable-cache", str(file), f"docker://{image}"]
        return subprocess.run(command, env=env | {"APPTAINER_TMPDIR": str(file.parent)}, **options).returncode == 0


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
