"""Gathers a batch job's variables: from the shell, from `--export-file`, and from a fresh login."""

import contextlib
import os
import re
from pathlib import Path

from allot.cli.slurm.allocation.exports import Export, environment_fields
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import environment, tell
from allot_protocol.runtime.inherited_env import LARGEST_ENVIRONMENT

_LOGIN_SECONDS = 8
_START = b"The variables follow."
"""Sets them apart from whatever a profile prints."""


def environment_of_the_job(given: Given) -> dict[str, dict[str, str]]:
    """Return the job's `env` and `inherited_env`. The variables of a file take the place of the shell's."""
    export: Export | None = given["export"]
    environ = environment()
    if "export-file" in given:
        named = Export(False, export.named if export else {}, False)
        return environment_fields(named, environ, _of_the_file(given))
    wants_login = "get-user-env" in given or (export is not None and export.wants_login)
    return environment_fields(export, environ, _of_a_login(given, environ) if wants_login else {})


def _of_the_file(given: Given) -> dict[str, str]:
    name = given["export-file"]
    try:
        with (
            os.fdopen(int(name), "rb") if re.fullmatch("[3-9]|[1-9][0-9]{1,6}", name) else Path(name).open("rb") as file
        ):
            content = file.read(LARGEST_ENVIRONMENT + 1)
    except OSError as error:
        raise given.error("export-file", f"{error.strerror}: check the path") from None
    if len(content) > LARGEST_ENVIRONMENT:
        raise given.error("export-file", f"it is larger than {LARGEST_ENVIRONMENT // 2**10} KiB: leave the largest out")
    is_one_to_a_line = b"\0" not in content and re.search(rb"\n\w+=", content)
    if is_one_to_a_line or any(entry.find(b"=") < 1 for entry in content.split(b"\0") if entry.strip()):
        raise given.error("export-file", "write each variable as NAME=VALUE with a NUL after it, as `env -0` does")
    return _variables(content)


def _of_a_login(given: Given, environ: dict[str, str]) -> dict[str, str]:
    """Return what the user's login shell sets up on this host, such as the function `module`."""
    import signal
    import subprocess
    import tempfile

    shell = environ.get("SHELL") or "/bin/sh"
    fresh = {name: environ[name] for name in ("HOME", "USER", "LOGNAME") if name in environ}
    seconds = re.match("[0-9]{0,4}", given.text("get-user-env") or "")
    # A file, unlike a pipe, is not held open by an agent that a profile leaves running.
    with tempfile.TemporaryFile() as output:
        with contextlib.suppress(OSError):
            process = subprocess.Popen(
                [f"-{Path(shell).name}", "-c", f"printf '{_START.decode()}'; exec /usr/bin/env -0"],
                executable=shell,
                env=fresh | {"SHELL": shell, "PATH": f"/usr/local/bin:{os.defpath}"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                process.wait(int((seconds and seconds[0]) or 0) or _LOGIN_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        _, start, listed = output.read(2 * LARGEST_ENVIRONMENT).partition(_START)
    if not start:
        tell(f"warning: A login with {shell} did not finish, so the job gets none of its variables.")
    return _variables(listed)


def _variables(content: bytes) -> dict[str, str]:
    entries = (os.fsdecode(entry).partition("=") for entry in content.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
