"""Runs the quickstart's commands as the page has them, and compares what they print."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.harness import REPOSITORY, clean_environment, wait_for

PAGE = (REPOSITORY / "docs/quickstart.md").read_text()
ONLY_READS = ("allot logs", "allot why", "allot budgets")
"""A reader takes seconds to type these, so they are repeated until the site has caught up."""


def as_pattern(shown):
    """`...` stands for any text. Times, and figures that grow with time, may differ."""
    parts = re.split(r"(\.\.\.\n?|\d{4}-\d\d-\d\d \S+ UTC| +\d+ GPU-s|(?<=at step )[1-9]\d*)", shown)
    loose = (".*" if part.startswith("...") else r"[1-9]\d*" if part.isdigit() else r"[^\n]+" for part in parts[1::2])
    return "".join(re.escape(exact) + next(loose, "") for exact in parts[::2])


@pytest.mark.slow
def test_the_quickstart_does_what_it_says(folder):
    shutil.copytree(REPOSITORY / "examples", (checkout := folder / "checkout") / "examples")
    subprocess.run(["git", "init", "--quiet", checkout], check=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = clean_environment(folder) | {"PATH": path, "ALLOT_JOBS_DIR": str(folder / "jobs")}
    shell = {"cwd": checkout, "env": env, "text": True, "stdin": subprocess.DEVNULL}
    shell |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def prints(command, shown):
        printed = subprocess.run(command, shell=True, check=True, timeout=120, **shell).stdout
        matches = re.fullmatch(as_pattern(shown), printed, re.DOTALL)
        assert matches or command.startswith(ONLY_READS), f"$ {command}\n{printed}"
        return matches

    (up,) = re.findall(r"^allot up .*", PAGE, re.MULTILINE)
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)
    assert len(steps) == PAGE.count("\n$ ") > 10
    with subprocess.Popen([*shlex.split(up), "--port", "0"], **shell) as site:
        try:
            assert any(line.startswith("Ctrl-C") for line in site.stdout)
            for command, shown in steps:
                wait_for(partial(prints, command, shown), f"`{command}` to print {shown!r}")
        finally:
            site.send_signal(signal.SIGINT)
            site.communicate(timeout=120)
    assert site.returncode == 0
