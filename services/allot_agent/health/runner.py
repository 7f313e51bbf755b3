"""Runs one of the operator's commands, ends it when its time is up, and says how it went. It outlives the agent."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time

from allot_agent.supervisor import files

_KEPT_BYTES, _TOLD_CHARACTERS = 2**14, 250


def run(command: list[str], seconds: float) -> tuple[int | None, str]:
    """Runs a command. Returns its exit code, which is None after a timeout, and the end of its output."""
    deadline, output = time.monotonic() + seconds, b""
    reading, writing = os.pipe()
    # Through the shell, so that a program on a file system that hangs is a timeout like any other.
    process = subprocess.Popen(
        ["/bin/sh", "-c", 'exec "$@"', "allot", *command], stdout=writing, stderr=writing, process_group=0
    )
    os.close(writing)
    watched = [reading, os.pidfd_open(process.pid)]
    while (left := deadline - time.monotonic()) > 0:
        # A daemon that it has started may keep the pipe open.
        has_ended = process.poll() is not None
        if reading in select.select(watched, [], [], 0 if has_ended else left)[0]:
            output = (output + (piece := os.read(reading, 2**16)))[-_KEPT_BYTES:]
            watched = watched if piece else watched[1:]
        elif has_ended:
            break
    if (exit_code := process.poll()) is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return exit_code, " ".join(output.decode(errors="replace").split())[-_TOLD_CHARACTERS:]


def main(result: str, task: str, seconds: str, *command: str) -> None:
    """Runs a command and writes its record to `result`: a file that has its room already, or `-` for the output."""
    exit_code, output = run(list(command), float(seconds))
    record = {"task": task, "exit_code": exit_code, "output": output}
    if result == "-":
        with contextlib.suppress(BrokenPipeError):
            os.write(1, json.dumps(record).encode())  # In one piece, since the agent reads once.
    else:
        files.overwrite(result, record)
    if exit_code is None and result == "-":
        # While a check's runner lingers, the agent starts no second one that would hang beside it.
        with contextlib.suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
