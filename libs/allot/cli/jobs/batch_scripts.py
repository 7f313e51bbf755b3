"""Notices a Slurm batch script in a native job, in which its directives would have no effect."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from allot.named_scripts import scripts_in

_HEADER_BYTES = 2**16
_HAS_DIRECTIVES = re.compile(r"(?:\xef\xbb\xbf)?(?:[ \t]*+(?:#.*+)?\n)*?[ \t]*+#SBATCH[ \t]*+-")
_REMEDY = "`allot slurm link DIR` provides sbatch."


def ignored_directives(spec: Mapping[str, Any]) -> str | None:
    """Return a warning if the job's command is or names a script that begins with #SBATCH lines."""
    command = spec["command"]
    if any(Path(part).name == "sbatch" for word in command for part in word.split()):
        return None
    folder = spec.get("workdir") or (spec["snapshot"] if isinstance(spec.get("snapshot"), Path) else "")
    for name, text in scripts_in(command, Path(folder), _HEADER_BYTES):
        if _HAS_DIRECTIVES.match(text):
            remedy = f"To have them honoured, run `sbatch {shlex.quote(name)}`. {_REMEDY}"
            return f"The #SBATCH lines in {name} have no effect on this job. {remedy}"
    if any(map(_HAS_DIRECTIVES.match, command)):
        return f"The #SBATCH lines in the command have no effect. To have them honoured, use sbatch. {_REMEDY}"
    return None


def pointer_to_sbatch(file: Path) -> str | None:
    """Return what to do with a file that is a batch script, or None if it is none."""
    if any(_HAS_DIRECTIVES.match(text) for _, text in scripts_in([str(file)], Path(), _HEADER_BYTES)):
        return f"{file} has #SBATCH lines, which only sbatch reads. Run `sbatch {shlex.quote(str(file))}`. {_REMEDY}"
    return None
