"""Finds and reads a batch script, and refuses one that no node could run."""

import os
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from allot.cli.slurm.common.session import SlurmError
from allot_protocol.slurm.fields import LARGEST_SCRIPT

NO_PATH = "(null)"
"""What Slurm shows as the command of a job whose script came from no file."""

_NO_INTERPRETER = (
    "This does not look like a batch script.  The first\n"
    "line must start with #! followed by the path to an interpreter.\n"
    "For instance: #!/bin/sh"
)
_MARKS = {b"\xef\xbb\xbf": "begins with a byte order mark", b"\xff\xfe": "is in UTF-16", b"\xfe\xff": "is in UTF-16"}


class Script(NamedTuple):
    """A batch script, byte for byte."""

    content: bytes
    source: str
    """What messages call it."""
    path: str
    job_name: str
    """The name of a job that is given no other."""


def wrapped(command: str) -> Script:
    """Return the script that runs one line in /bin/sh."""
    content = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n" % os.fsencode(command)
    return Script(content, "--wrap", NO_PATH, "wrap")


def from_standard_input() -> Script:
    if sys.stdin.isatty():
        print("sbatch: Type the script, and end it with Ctrl-D.", file=sys.stderr)
    return Script(_read(sys.stdin.buffer, "standard input"), "standard input", NO_PATH, "sbatch")


def from_file(name: str) -> Script:
    """Read the script at a path. A bare name that is not in this folder is looked for on PATH."""
    on_path = () if "/" in name else (Path(folder, name) for folder in os.get_exec_path())
    path = next((each for each in (Path(name), *on_path) if os.access(each, os.F_OK)), Path(name))
    try:
        with path.open("rb") as file:
            return Script(_read(file, name), name, os.path.normpath(path.absolute()), path.name)
    except FileNotFoundError:
        raise SlurmError(f"Unable to open file {name}") from None
    except OSError as error:
        raise SlurmError(f"Unable to open file {name}: {error.strerror}") from None


def _read(file: BinaryIO, source: str) -> bytes:
    if len(content := file.read(LARGEST_SCRIPT + 1)) > LARGEST_SCRIPT:
        raise SlurmError(f"{source} is larger than {LARGEST_SCRIPT // 2**20} MiB. Put its data in a file of its own.")
    check(content, source)
    return content


def check(content: bytes, source: str) -> None:
    """Refuse a script in Slurm's words, and add the line and the remedy where those leave them out."""

    def line_of(part: bytes) -> str:
        number = content.count(b"\n", 0, content.index(part)) + 1
        return f"{source}, line {number}"

    if not content.strip():
        raise SlurmError("Batch script contains only whitespace!" if content else "Batch script is empty!")
    for mark, trouble in _MARKS.items():
        if content.startswith(mark):
            raise SlurmError(f"{_NO_INTERPRETER}\n{source}, line 1: it {trouble}: save it as plain UTF-8")
    if not content.startswith(b"#!"):
        raise SlurmError(_NO_INTERPRETER)
    if b"\0" in content:
        slurms = "The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'."
        raise SlurmError("{}\n{}: take it out".format(slurms, line_of(b"\0")))
    # With a lone carriage return at the end of each line, all of the script would be read as its first.
    if found := b"\r\n" if b"\r\n" in content else b"\r" * (b"\r" in content.partition(b"\n")[0]):
        slurms = "Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n)."
        remedy = "dos2unix" if found == b"\r\n" else "mac2unix"
        raise SlurmError(f"{slurms}\n{line_of(found)}: it ends in a carriage return: convert the file with {remedy}")
