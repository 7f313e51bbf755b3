"""Runs a user's shell commands against Allot or a real Slurm, and returns a transcript of what the user saw."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.slurm import cluster

_PRELUDE = Path(__file__).with_name("prelude.sh").read_text()
_SECONDS, _SLOW_SECONDS, _AT_ONCE = 90, 200, 8
_JOB_ID = re.compile(rf"(?<!\d){str(cluster.FIRST_JOB_ID)[:2]}\d{{4}}(?!\d)")


class Shell:
    """Runs commands as the cluster's user. A subclass says how that user is set up, and how jobs are watched."""

    pause = 0.1

    def __init__(self, env, **process_options):
        self.env = {"TZ": "UTC", "LANG": "C.UTF-8", "TERM": "dumb", "SHELL": "/bin/bash", **env}
        self._process_options = process_options

    def is_in(self, state, job_id):
        """Returns whether a job, a member like `12_3` or a whole array is `running` or has `ended`."""
        raise NotImplementedError

    def cancel_all(self):
        raise NotImplementedError

    def run(self, commands, folder, seconds=_SECONDS):
        """Returns standard output, with standard error and failing exit codes marked where they occurred."""
        ours, theirs = socket.socketpair()
        with ours, theirs, tempfile.NamedTemporaryFile("a") as errors, tempfile.TemporaryFile() as output:
            for path in (folder, errors.name):
                os.chown(path, self._process_options.get("user", -1), -1)
            start = f"ERRORS={errors.name} HARNESS={theirs.fileno()}\n{_PRELUDE}"
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "pass_fds": [theirs.fileno()]}
            with Path(errors.name).open("a") as appended:
                bash = subprocess.Popen(
                    ["bash", "-c", f"{start}{commands}", "bash"],
                    env=self.env | {"HOME": str(folder)},
                    cwd=folder,
                    stderr=appended,
                    umask=0o022,
                    start_new_session=True,
                    **streams | self._process_options,
                )
            (answering := threading.Thread(target=self._answer, args=(ours, bash))).start()
            try:
                bash.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(bash.pid, signal.SIGKILL)
                bash.wait()
                output.write(b"[did not end]\n")
            ours.shutdown(socket.SHUT_RDWR)
            answering.join()
            output.seek(0)
            return output.read().decode(errors="backslashreplace")

    def _answer(self, channel, bash):
        with channel.makefile() as questions, contextlib.suppress(BrokenPipeError):
            for question in questions:
                state, _, job_id = question.strip().partition(" ")
                is_an_id = bool(_JOB_ID.match(job_id))
                while is_an_id and bash.poll() is None and not self.is_in(state, job_id):
                    time.sleep(self.pause)
                channel.sendall(b"yes\n" if is_an_id else b"no\n")

    def answers(self, cases, parent):
        """Returns each case's transcript. The cases run side by side, but for those that need the cluster alone."""

        def answer(case):
            folder = Path(tempfile.mkdtemp(dir=parent))
            transcript = self.run(case.commands, folder, _SLOW_SECONDS if "slow" in case.marks else _SECONDS)
            files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
            return normalised(transcript + (f"[files: {', '.join(files)}]" if files else ""), folder)

        # If no job can run, every case would wait for its whole time.
        assert self.run("batch --wrap 'echo ran'", tempfile.mkdtemp(dir=parent)) == "ran\n"
        together = [case for case in cases if "alone" not in case.marks]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            found = dict(zip(together, pool.map(answer, together), strict=True))
        for case in (case for case in cases if "alone" in case.marks):
            self.cancel_all()
            found[case] = answer(case)
        self.cancel_all()
        return found


def normalised(transcript, folder):
    """Returns a transcript's lines, without what must differ from one run to the next.

    Job ids are numbered in the order in which they appear. They and times keep their width, for the columns.
    A line that ends in a space gets a `$`, which editors will not strip from the record.
    """
    ids = {}
    text = _JOB_ID.sub(lambda found: f"JOB{ids.setdefault(found[0], len(ids) + 1):03}", transcript)
    text = re.sub(r"20[2-8]\d-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss", text.replace(str(folder), "/FOLDER"))
    lines = text.replace("\r", "\\r").removesuffix("\n").split("\n")
    return [f"{line}$" if line[-1:] in ("", " ", "\t") else line for line in lines]
