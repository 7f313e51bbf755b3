"""Starts the operator's check and repair commands, each under a `runner` process that enforces its timeout."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from allot_core.api.units import duration


def start(result: str, task: str, timeout: int, command: Sequence[str], env: Mapping[str, str], **options: Any) -> Any:
    """Starts a command under a runner. It gets none of the agent's own variables, such as its token."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")}
    runner = [sys.executable, "-P", "-m", "allot_agent.health.runner", result, task, str(timeout / 1000), *command]
    options |= {"stdin": subprocess.DEVNULL, "cwd": "/", "start_new_session": True}
    return subprocess.Popen(runner, env=inherited | dict(env), **options)


def failure_in(record: Mapping[str, Any], timeout: int) -> str | None:
    """Says in words how a command failed, from its runner's record. Returns None if it succeeded."""
    if record["exit_code"] == 0:
        return None
    what = f"took over {duration(timeout)}" if record["exit_code"] is None else f"exited with {record['exit_code']}"
    return f"{what}{': ' if record['output'] else ''}{record['output']}"


class Script:
    """Runs one of the operator's checks, and starts no second run while an earlier one still hangs."""

    def __init__(self, command: Sequence[str], timeout: int) -> None:
        self._command, self._timeout = command, timeout
        self._runner: subprocess.Popen[bytes] | None = None

    async def trouble(self, env: Mapping[str, str]) -> str | None:
        if self._runner and not await _ends(self._runner):
            return f"took over {duration(self._timeout)}, and survived SIGKILL"
        reading, writing = os.pipe()
        loop, spoke = asyncio.get_running_loop(), asyncio.Event()
        try:
            with os.fdopen(writing, "wb") as theirs:
                self._runner = start("-", "", self._timeout, self._command, env, stdout=theirs)
            loop.add_reader(reading, spoke.set)
            await spoke.wait()
            return failure_in(json.loads(os.read(reading, 2**16)), self._timeout)
        except (OSError, ValueError) as error:
            return f"could not be run ({error})"
        finally:
            loop.remove_reader(reading)
            os.close(reading)


async def _ends(process: "subprocess.Popen[bytes]") -> bool:
    for _ in range(200):
        if process.poll() is not None:
            return True
        await asyncio.sleep(0.01)
    return False
