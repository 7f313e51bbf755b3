"""Runs a batch script with its input and output files. All of this is done as the job's owner."""

import contextlib
import os
import signal
from pathlib import Path
from typing import Any, NoReturn

from allot_agent.errands.slurm.environment import script_variables
from allot_agent.errands.slurm.log_copy import LogCopy
from allot_agent.supervisor import child
from allot_agent.supervisor.layout import workdir_of
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_protocol.slurm.file_patterns import Names, expand, open_output
from allot_protocol.slurm.limits import set_limits


class BatchScript:
    """Making it enters the job's folder and opens its files, and raises `LaunchError` if that cannot be done."""

    def __init__(self, launch: dict[str, Any], path: Path, env: dict[str, str]) -> None:
        self._launch, self._path, self._job_id = launch, path, env["SLURM_JOB_ID"]
        self.pid, self.node, self.is_running = 0, env["SLURMD_NODENAME"], False
        os.umask(launch["runner"]["umask"])
        try:
            os.chdir(workdir := workdir_of(launch))
        except OSError as error:
            cause = f"cannot enter the folder {workdir[:200]!r} ({error.strerror})"
            raise child.LaunchError(
                f"{cause}; submit it in one that the nodes share, or name one with --chdir"
            ) from None
        source, output, errors = (expand(pattern, Names.of(env)) for pattern in launch["runner"]["streams"])
        self._output = self._open(output, "output")
        self._errors = self._output if errors == output else self._open(errors, "error")
        self._input = self._open(source, "input")
        self._copy = LogCopy([output, errors], launch["log_limit"])

    def start(self, env: dict[str, str], error_pipe: int) -> None:
        """Starts the script. What keeps it from starting is written to `error_pipe`."""
        self.pid, self.is_running = os.fork(), True
        if self.pid == 0:
            try:
                self._become_the_script(env)
            except Exception as error:
                self.say(str(error))
                child.report_launch_error(error, error_pipe)
        os.close(self._input)
        self._copy.start()

    def wait(self) -> int:
        """Returns its exit code, or the negative of the signal that killed it."""
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.is_running = False
        return code

    def say(self, text: str) -> None:
        """Writes a line to the error file, in the form in which Slurm's users and their tools look for it."""
        with contextlib.suppress(OSError):
            os.write(self._errors, f"slurmstepd: error: {text}\n".encode(errors="replace"))

    def close(self) -> None:
        if Cgroup(self._launch["cgroup"]).ran_out_of_memory():
            self.say(f"Detected an oom-kill event in StepId={self._job_id}.batch. Ask for more memory with --mem.")
        self._copy.finish()

    def _open(self, path: str, role: str) -> int:
        try:
            if role == "input":
                return os.open(path, os.O_RDONLY | os.O_NOCTTY)
            return open_output(path, self._launch["runner"]["appends"])
        except OSError as error:
            cause = f"cannot open its {role} file {str(Path(path).absolute())[:300]!r} ({error.strerror})"
            raise child.LaunchError(f"{cause}; name another with --{role}") from None

    def _become_the_script(self, env: dict[str, str]) -> NoReturn:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        for stream, descriptor in enumerate((self._input, self._output, self._errors)):
            os.dup2(descriptor, stream)
        env = env | script_variables(env, os.getpid()) | {"PWD": workdir_of(self._launch)}
        set_limits(self._launch["runner"]["limits"])
        try:
            os.execve(self._path, [str(self._path), *self._launch["command"][1:]], env)
        except OSError as error:
            with self._path.open("rb") as file:
                line = file.readline(200).decode(errors="replace").strip()
            code = child.NOT_FOUND if isinstance(error, FileNotFoundError) else child.CANNOT_RUN
            raise child.LaunchError(f"bad interpreter {line!r} ({error.strerror}); check that line", code) from None
