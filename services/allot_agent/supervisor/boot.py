"""Builds the command that starts a module of this package without Python's `site`, which would double its size."""

import os
import sys

_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
FORKSERVER, UNIT = "allot_agent.supervisor.forkserver", "allot_agent.supervisor.unit"
"""The modules that are started this way. Every supervisor keeps the first on its command line, and is found by it."""


def command_for(module: str) -> list[str]:
    program = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", program, _PACKAGES]
