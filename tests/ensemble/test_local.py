"""`allot ensemble run --local`, with real processes."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest

from allot_ensemble.errors import EnsembleError
from allot_ensemble.journal import Journal
from tests.ensemble.conftest import UNTIL_GO, named, noting
from tests.harness import REPOSITORY, allot, is_alive, moment, processes_in, wait_for

TREE = ("--replicas", 4, "--cpus", 2, "--fan-out", 2)


def test_every_kind_of_ending_has_one_row(work):
    work.write(
        *({"id": f"quiet{number}", "command": ["true"]} for number in range(200)),
        {"id": "../loud", "command": 'echo "$WORD $ALLOT_TASK_ID"; echo error >&2', "env": {"WORD": "hello"}},
        {"id": "broken", "command": "head -c 300000 /dev/zero; exit 3"},
        {"id": "absent", "command": ["no-such-program"]},
        {"id": "slow", "command": ["sleep", "3600"], "timeout": "100ms"},
        {"id": "flaky", "command": "[ $ALLOT_TASK_TRY = 3 ] || { echo again; false; }", "retries": 5},
        {"id": "next", "command": ["true"], "after": ["../loud", "flaky"]},
        {"id": "never", "command": ["true"], "after": ["quiet1", "broken"]},
        {"id": "nor this", "command": ["true"], "after": "never"},
        {"id": "untidy", "command": "sleep 3600 &"},
    )
    said, rows = work.run(*TREE, code=1), work.rows
    assert len(rows) == 209
    assert {name: (row["state"], row["exit_code"]) for name, row in rows.items() if row["exit_code"] != 0} == {
        "broken": ("failed", 3),
        "absent": ("failed", 127),
        "slow": ("timed_out", 124),
        "never": ("skipped", None),
        "nor this": ("skipped", None),
    }
    assert (work.printed("../loud"), len(work.printed("broken"))) == ("hello ../loud\nerror\n", 300_000)
    files = {str(path.relative_to(work.out)) for path in work.folder.rglob("*.log")}
    assert (
        files == {row["output"] for row in rows.values()} - {None} == {rows[n]["output"] for n in ("../loud", "broken")}
    )
    assert rows["flaky"]["tries"] == 3
    assert moment(rows["next"]["started_at"]) >= moment(rows["flaky"]["ended_at"])
    assert len({row["node"] for row in rows.values()} - {None}) == 4
    assert "209 of 209 tasks done, 5 failed" in said
    assert "Task absent failed with exit code 127. 'no-such-program' could not be started" in said
    status = allot("ensemble", "status", work.out, "--json", env=work.env)
    assert (json.loads(status.stdout)["failed"], json.loads(status.stdout)["cores"]) == (5, 8)


def test_tasks_that_run_together_have_cores_and_gpus_of_their_own(work):
    cores = sorted(os.sched_getaffinity(0))[:2]
    report = "import os; print(*os.sched_getaffinity(0), os.environ['CUDA_VISIBLE_DEVICES'])"
    work.write(*(noting(n, f'{sys.executable} -c "{report}"; {UNTIL_GO}', gpus=2) for n in range(len(cores))))
    running = work.start("--cpus", len(cores), env={"CUDA_VISIBLE_DEVICES": "a,b,c,d"})
    work.wait_for_starts(len(cores))
    work.go()
    work.finish(running)
    assert [work.printed(str(n)) for n in range(len(cores))] == [
        f"{c} {g}\n" for c, g in zip(cores, ("a,b", "c,d"), strict=False)
    ]


def test_the_nodes_of_a_task_find_each_other(work):
    (work.folder / "meet.py").write_text("""
import os, time
from multiprocessing.connection import Client, Listener
where = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
rank, nodes = os.environ["NODE_RANK"], int(os.environ["PET_NNODES"])
if rank == "0":
    with Listener(where, backlog=8) as listener:
        print(*sorted(listener.accept().recv() for _ in range(nodes - 1)))
while rank != "0":
    try:
        exit(Client(where).send(rank))
    except ConnectionError:
        time.sleep(0.02)
""")
    work.write(
        {"id": "three", "command": [sys.executable, "meet.py"], "nodes": 3},
        {"id": "doomed", "command": "[ $NODE_RANK = 1 ] && exit 5; sleep 3600", "nodes": 2},
    )
    work.run(*TREE, code=1)
    assert (work.printed("three"), len(set(work.rows["three"]["nodes"]))) == ("1 2\n", 3)
    assert (work.rows["doomed"]["exit_code"], work.rows["doomed"]["node"]) == (5, work.rows["doomed"]["nodes"][1])


def test_dead_managers_are_replaced_and_no_task_starts_again(work):
    work.write(*(noting(f"t{number:02}", UNTIL_GO) for number in range(40)))
    running = work.start(*TREE)
    work.wait_for_starts(8)
    workers, managers = named(running.pid, "allot-worker"), named(running.pid, "allot-manager")
    assert (len(workers), len(managers)) == (4, 2)
    managers[0].kill()
    managers[1].suspend()
    work.go()
    wait_for(lambda: len(work.rows) >= 30, "the other branch to do the rest")
    assert named(running.pid, "allot-worker") == workers
    managers[1].kill()
    assert work.finish(running).count("is replaced. No task is affected.") == 2
    assert work.starts == sorted(work.rows) == [f"t{number:02}" for number in range(40)]


def test_only_the_tasks_of_a_dead_worker_run_again_and_never_beside_themselves(work):
    work.write(*(noting(f"t{number}", f"echo $$ > pid-$PPID-{number}; {UNTIL_GO}") for number in range(8)))
    running = work.start(*TREE)
    wait_for(lambda: sum(path.read_text().endswith("\n") for path in work.folder.glob("pid-*")) == 8)
    (worker := named(running.pid, "allot-worker")[0]).kill()
    doomed = {f"t{path.name[-1]}": int(path.read_text()) for path in work.folder.glob(f"pid-{worker.pid}-*")}
    work.wait_for_starts(10)
    assert not any(map(is_alive, doomed.values()))
    work.go()
    work.finish(running)
    assert work.starts == sorted([*work.rows, *doomed])


@pytest.mark.parametrize("name", ["KILL", "TERM", "INT"])
def test_a_task_that_kills_its_worker_each_time_fails_alone(work, name):
    work.write(noting("poison", f"kill -{name} $PPID; sleep 3600"), *(noting(f"t{n}", "sleep 0.1") for n in range(8)))
    work.run("--cpus", 4, code=1)
    assert [name for name, row in work.rows.items() if row["exit_code"]] == ["poison"]
    assert work.starts.count("poison") == 3
    assert "Its worker died 3 times" in work.rows["poison"]["message"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_the_same_command_resumes_on_other_nodes_past_a_torn_line(work, number, code):
    stubborn = f"trap 'exit 0' TERM; {UNTIL_GO}"
    work.write(
        noting("done"), noting("failed", "false"), noting("cut", stubborn), noting("last", after=["done", "cut"])
    )
    running = work.start(*TREE)
    wait_for(lambda: len(work.rows) == 2 and len(work.starts) == 3)
    assert "Another ensemble is writing to out" in work.run(code=1)
    os.killpg(running.pid, number)
    work.finish(running, code)
    wait_for(lambda: not processes_in(work.folder), "its processes to end")
    with (work.out / "results.jsonl").open("a") as journal:
        journal.write('{"id":"cut","state":"succeeded","exit_code":0,"star')
    work.go()
    assert "has results for 2 of 4 tasks" in work.run(code=1)
    assert (work.starts, len(work.rows)) == (["cut", "cut", "done", "failed", "last"], 4)


@pytest.mark.parametrize(
    ("victim", "script", "code"), [("root", "exec env -i sleep 3600", -9), ("warden", "sleep 3600", 1)]
)
def test_no_task_outlives_its_ensemble(work, victim, script, code):
    work.write(noting("a", script))
    running = work.start()
    (task,) = wait_for(lambda: named(running.pid, "sleep"))
    running.kill() if victim == "root" else psutil.Process(running.pid).children()[0].kill()
    work.finish(running, code)
    wait_for(lambda: not is_alive(task.pid))
    assert work.rows == {}


def test_a_command_that_the_locale_cannot_hold_fails_alone(work):
    work.write({"id": "a", "command": ["echo", "Zoë"]}, noting("b"))
    work.run(env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, code=1)
    assert {name: row["exit_code"] for name, row in work.rows.items()} == {"a": 126, "b": 0}


@pytest.mark.parametrize(
    "content", ['{"accuracy": 0.93}', '{"id": "a", "exit_code": 0},\n', '{"id": "a", "exit_code": 0}\r' * 2]
)
def test_only_a_line_that_was_cut_short_is_dropped_from_a_journal(tmp_path, content):
    (path := tmp_path / "results.jsonl").write_bytes(content.encode())
    with pytest.raises(EnsembleError, match="line 1: this is not a task's result"):
        Journal(tmp_path)
    assert path.read_bytes() == content.encode()


def test_retry_failed_runs_the_failed_and_those_that_waited_for_them(work):
    script = "[ -e go ] || { echo no; false; }"
    gang = {"id": "gang", "command": script, "nodes": 2}
    work.write(noting("fine"), noting("broken", script), noting("after", after="broken"), gang)
    work.run("--replicas", 2, code=1)
    work.go()
    assert "4 of 4 tasks done, 3 failed" in work.run(code=1)
    work.run("--replicas", 2, "--retry-failed")
    assert [row["exit_code"] for row in work.rows.values()] == [0] * 4
    assert (work.starts, list(work.out.rglob("*.log"))) == (["after", "broken", "broken", "fine"], [])


def test_a_damaged_journal_is_left_for_a_person(work):
    work.write(noting("a"), noting("b"), noting("c"))
    work.out.mkdir()
    (journal := work.out / "results.jsonl").write_text(damaged := 'nonsense\n{"id": "a", "exit_code": 0}')
    assert "results.jsonl, line 1: this is not a task's result. Delete the line" in work.run(code=1)
    assert (journal.read_text(), work.starts) == (damaged, [])
    journal.write_text(damaged.partition("\n")[2])
    work.run()
    assert (sorted(work.rows), work.starts) == (["a", "b", "c"], ["b", "c"])


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--cpus", 2], "tasks.jsonl, line 2: it needs 3 cores on one node, and a node has 2"),
        (["--timeout", "1m"], "--timeout is for a job"),
        (["--task-timeout", "5"], "--task-timeout: 5 has no unit"),
        (["--gpus", 1], "asks for 1 GPU, and this machine shows 0"),
        (["--order", "best"], "There is no order 'best'. Choose among fifo, largest, longest, shortest"),
    ],
)
def test_nothing_runs_after_a_mistake(work, flags, complaint):
    work.write(noting("small"), noting("big", cpus=3))
    assert complaint in work.run(*flags, code=1)
    assert (work.starts, work.out.exists()) == ([], False)


def test_a_table_with_a_template(work):
    (work.folder / "words.csv").write_text('word\n"two words; $(touch hacked)"\n*\n')
    work.run("--", "printf", "<%s>", "{word}", file="words.csv")
    assert [work.printed(name) for name in sorted(work.rows)] == ["<*>", "<two words; $(touch hacked)>"]


def test_the_example_policies(work):
    shutil.copytree(REPOSITORY / "examples" / "ensembles", work.folder, dirs_exist_ok=True)
    policies = ("--order", "my_policies:CheapestFirst", "--routing", "my_policies:SameDatasetSameNode", "--no-steal")
    work.run("--replicas", 4, "--cpus", 1, "--fan-out", 2, *policies)
    rows = work.rows
    assert (rows["cifar/1"]["node"], rows["squad/1"]["node"]) == (rows["cifar/2"]["node"], rows["squad/2"]["node"])
    assert moment(rows["cifar/2"]["ended_at"]) <= moment(rows["cifar/1"]["started_at"])
