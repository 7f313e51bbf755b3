"""Every program in benchmarks/ runs with `--tiny`, so that none breaks unseen. No figure is judged."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.harness import REPOSITORY


@pytest.mark.slow
@pytest.mark.parametrize("program", sorted((REPOSITORY / "benchmarks").glob("*.py")), ids=lambda path: path.stem)
def test_a_benchmark_runs_and_prints_figures(program, tmp_path):
    command = [sys.executable, program, "--tiny"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as running:
        try:
            printed, _ = running.communicate(timeout=300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(running.pid, signal.SIGTERM)
    assert running.returncode == 0, printed
    assert re.search(r"[:|] .*\d", printed), printed
    assert not re.search(r"\b(nan|inf)\b", printed), printed
    # Elsewhere a rival or a browser may be missing, and then the benchmark measures the rest.
    assert "Not measured" not in printed or not os.environ.get("CI"), printed
