"""Ensembles under a low hard limit on open files."""

import subprocess
import sys

import pytest

from tests.ensemble.conftest import limited_to

FUNCTIONS_OF_MANY_SIZES = """
import time, allot
with allot.Executor(nodes=1, cpus=64) as executor:
    for cpus in range(1, 13):
        sized = executor.options(cpus=cpus)
        for future in [sized.submit(time.sleep, 0.05) for _ in range(4)]:
            future.result()
"""


@pytest.mark.parametrize(("nodes", "open_files"), [(1, 64), (1, 44), (6, 54)])
def test_a_node_runs_no_more_tasks_at_once_than_it_has_open_files_for(work, nodes, open_files):
    work.write(
        *({"id": number, "command": "echo ok; sleep 0.05"} for number in range(70)),
        {"id": "wide", "command": "echo ok", "cpus": 64, "nodes": nodes},
    )
    said = work.run("--cpus", 64, "--replicas", nodes, "--fan-out", 2, open_files=open_files)
    assert said.count(f"at once, since it may open only {open_files} files") == 1
    assert [(row["tries"], row.get("message"), work.printed(name)) for name, row in work.rows.items()] == [
        (1, None, "ok\n")
    ] * 71


def test_nodes_that_could_not_even_connect_are_refused_before_any_task_is_blamed(work):
    work.write({"id": "a", "command": ["true"]})
    said = work.run("--replicas", 64, open_files=64, code=1)
    assert "open files, and the limit is 64. Raise `ulimit -Hn`" in said
    assert not work.rows


@pytest.mark.slow
def test_idle_python_processes_give_up_their_open_files(work):
    command = [*limited_to(56), sys.executable, "-c", FUNCTIONS_OF_MANY_SIZES]
    done = subprocess.run(command, env=work.env, cwd=work.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
