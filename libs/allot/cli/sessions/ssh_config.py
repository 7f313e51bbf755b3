"""Writes Allot's section of an ssh configuration, which must come first since ssh takes the first value it meets."""

import fcntl
import os
import re
import subprocess
from pathlib import Path

from allot.errors import AllotError

POINTER = "# `allot ssh-config` keeps its settings at the top of this file."

_BEGIN = "# Allot's jobs. Keep this above all else. `allot ssh-config` replaces it."
_END = "# The end of Allot's section."
_HOSTS = " ".join(f"allot-{digit}*" for digit in range(1, 10))
"""A job's id is a number, so a host such as allot-server is left alone."""
_FIXED = """\
IdentitiesOnly yes
# The site vouches for the other end, whose key is new each time.
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
GlobalKnownHostsFile /dev/null
LogLevel ERROR
# These keep settings that are meant for other hosts from breaking the connection.
HostName %h
CanonicalizeHostname no
ProxyUseFdpass no
ControlMaster no
ControlPath none
ConnectTimeout 120
RemoteCommand none
RequestTTY auto
PubkeyAuthentication yes
PreferredAuthentications publickey
PubkeyAcceptedKeyTypes ssh-ed25519
HostKeyAlgorithms ssh-ed25519
KexAlgorithms +curve25519-sha256
Ciphers +aes256-ctr
MACs +hmac-sha2-256
"""
_SECTION = rf"{re.escape(_BEGIN)}\s+Host allot-.*\n(?:    .*\n)+Host \*\s+{re.escape(_END)}"
_EARLIER = re.compile(rf"^(?:{_SECTION}|{re.escape(POINTER)})\r?\n".encode(), re.MULTILINE)
_STDOUT = 1


def host_section(own: dict[str, str]) -> str:
    """Return the section. It ends in `Host *`, so that the settings which follow it still hold for every host."""
    settings = [*(f"{name} {value}" for name, value in own.items()), *_FIXED.splitlines()]
    return "\n".join([_BEGIN, f"Host {_HOSTS}", *(f"    {line}" for line in settings), "Host *", _END])


def appended_config() -> Path | None:
    """Return the file that standard output is appended to, if it already holds an ssh configuration."""
    output = os.fstat(_STDOUT)
    if not (fcntl.fcntl(_STDOUT, fcntl.F_GETFL) & os.O_APPEND and output.st_size):
        return None
    # Only Linux says where a descriptor leads.
    usual, named = Path.home() / ".ssh/config", Path(f"/proc/self/fd/{_STDOUT}").resolve()
    for path in (usual, named):
        if path.is_file() and os.path.samestat(path.stat(), output) and (path is usual or _is_read_by_ssh(path)):
            return path
    return None


def put_first(path: Path, section: str) -> None:
    """Put the section at the top in place, which keeps the file's links, owner and mode, and the shell's descriptor."""
    try:
        with path.open("r+b") as file:
            earlier = file.read()
            rest = _EARLIER.sub(b"", earlier if earlier.endswith(b"\n") else earlier + b"\n")
            content = os.fsencode(f"{section}\n") + rest
            # The file grows first, so that a full disk stops this before anything is overwritten.
            file.write(b"\n" * (len(content) - len(earlier)))
            file.flush()
            os.fsync(file)
            file.seek(0)
            file.write(content)
            file.truncate()
    except OSError as error:
        remedy = "Run `allot ssh-config` by itself, and paste its lines at the top."
        raise AllotError(f"Cannot rewrite {path}: {error.strerror}. {remedy}") from None


def _is_read_by_ssh(path: Path) -> bool:
    """Tell whether ssh accepts the file as a configuration. With -G it only reads it, and refuses any other file."""
    command = ["ssh", "-G", "-F", str(path), "-o", "CanonicalizeHostname=no", "allot-1"]
    try:
        return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode
    except OSError:
        return False
