"""The runner of Slurm jobs, below real supervisors. What real Slurm can answer is in tests/slurm/cases."""

import json
import os
import pwd
import re
import socket
import subprocess
import sys

import pytest

from allot_agent.errands.slurm import host_names
from allot_agent.errands.slurm.timetable import Due, Timetable
from allot_agent.supervisor import files
from allot_protocol.slurm.step_sockets import KEY
from allot_protocol.wire.replicas import Variables
from tests.agent.conftest import direct, ending_of, printed
from tests.harness import needs_root

HOST, TOKEN = socket.gethostname(), "the-token-of-the-job"
WAITING = "echo ready; while :; do sleep 3600 & wait $!; done"


@pytest.fixture
def work(folder):
    (work := folder / "work").mkdir()
    work.chmod(0o777)
    return work


@pytest.fixture
def sbatch(start, folder, work):
    def sbatch(script, *arguments, first_line="#!/bin/bash", node=HOST, launch=None, **record):
        content = f"{first_line}\n{script}".encode()
        given = Variables(env={"ALLOT_TOKEN": TOKEN, KEY: "0" * 32}, masked=["hunter2"], script=content)
        allocation = {"name": "job", "partition": "main", "nodes": [node], "addresses": ["127.0.0.1"]}
        changes = {"workdir": str(work), "slurm": {"output": "out"} | record, "allocation": allocation}
        return start(["job.sh", *arguments], given=given, **changes | (launch or {}))

    files.write(str(folder / files.CREDENTIALS), {"url": "http://127.0.0.1:1", "token": "of-the-node"})
    return sbatch


async def test_a_script_gets_real_files_and_its_log_shows_them_without_secrets(sbatch, work):
    (work / "in").write_text("hunter2\n")
    script = 'cat; [ -f /dev/stdout ] && echo "$2 in $PWD" >&2; kill -TERM $PPID; exit 143'
    supervised = sbatch(script, "a", "b c", input="in", error="new/%x.err", umask=0o027)
    ending = await ending_of(supervised)
    assert (ending.kind, ending.exit_code, ending.signal) == ("exited", 143, None)
    assert ((work / "out").read_text(), (work / "new/job.err").read_text()) == ("hunter2\n", f"b c in {work}\n")
    assert (work / "out").stat().st_mode & 0o777 == 0o640
    assert supervised.log.read_text() == f"***\nb c in {work}\n"
    supervised.remove()
    assert not os.path.lexists(supervised.launch["runner"]["folder"])


async def test_a_script_that_is_killed_ends_its_job_with_that_signal(sbatch):
    ending = await ending_of(sbatch("kill -TERM $$"))
    assert (ending.kind, ending.exit_code, ending.signal) == ("exited", 143, 15)


async def test_a_script_that_kills_every_python_by_name_would_spare_its_runner(sbatch):
    assert printed(sbatch("cat /proc/$PPID/comm")) == ["allot-runner"]


async def test_the_log_of_a_flood_keeps_its_end(sbatch, work):
    supervised = sbatch("head -c 9000000 /dev/zero; echo the end")
    await ending_of(supervised)
    assert ((work / "out").stat().st_size, supervised.log.read_bytes()[-8:]) == (9_000_008, b"the end\n")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"output": "/proc/x"}, "cannot open its output file '/proc/x' .* name another with --output"),
        ({"input": "missing"}, "cannot open its input file '/.*/work/missing' .No such file"),
        ({"launch": {"workdir": "/no/such"}}, "cannot enter the folder '/no/such' .* --chdir"),
        ({"first_line": "#!/no/such -x"}, "bad interpreter '#!/no/such -x' .No such file"),
    ],
)
async def test_a_script_that_cannot_start_says_why(sbatch, changes, words):
    ending = await ending_of(sbatch("true", **changes))
    assert (ending.kind, bool(re.search(words, ending.detail))) == ("not_launched", True), ending


async def test_a_job_has_neither_its_token_nor_another_jobs_variables_nor_a_gangs(sbatch, work):
    stale = {
        "SLURM_JOB_ID": "5",
        "SLURM_NTASKS": "8",
        "SLURM_ARRAY_TASK_ID": "1",
        "SLURM_STEP_ID": "0",
        "PYTHONPATH": "/j/.allot-hooks",
    }
    kept = {"SLURM_TIME_FORMAT": "%s", "PATH": "/c/.allot-slurm/old/bin:/usr/bin:/bin"}
    supervised = sbatch(
        'env; (stat -c %a "$ALLOT_CREDENTIALS"; stat -fc %T "$ALLOT_CREDENTIALS") > mode; cp "$ALLOT_CREDENTIALS" .',
        launch={"env": stale | kept},
    )
    await ending_of(supervised)
    env = dict(line.split("=", 1) for line in (work / "out").read_text().splitlines())
    assert env.keys().isdisjoint(
        {*stale.keys() - {"SLURM_JOB_ID"}, "RANK", "WORLD_SIZE", "MASTER_ADDR", "PET_NNODES", "PYTHONUNBUFFERED"}
    )
    assert (env["PATH"], env["SLURM_TIME_FORMAT"]) == (
        f"{supervised.launch['runner']['folder']}/bin:/usr/bin:/bin",
        "%s",
    )
    assert not os.path.lexists(supervised.launch["runner"]["memory_folder"])
    assert (env["SLURM_JOB_ID"], TOKEN in str(env)) == (supervised.id[0], False)
    assert ((work / "mode").read_text(), json.loads((work / "credentials.json").read_text())["token"]) == (
        "600\ntmpfs\n",
        TOKEN,
    )


async def test_the_commands_are_found_after_a_login_and_after_the_path_is_reset(sbatch, work):
    await ending_of(sbatch("type -p sbatch; PATH=/none; sbatch -V; missing", first_line="#!/bin/bash -l"))
    found, version, complaint = (work / "out").read_text().splitlines()[-3:]
    assert ("/.allot-slurm/" in found, version.endswith("+Allot")) == (True, True)
    assert complaint.endswith("slurm_script: line 2: missing: command not found")


async def test_another_account_runs_the_commands_on_its_named_node_and_writes_only_where_it_may(sbatch, work, folder):
    needs_root()
    script = "hostname; getent hosts gpu7; env -i $(type -p sbatch) -V; id -u"
    await ending_of(sbatch(script, node="gpu7", launch={"account": "nobody"}))
    name, address, _, _, version, uid = (work / "out").read_text().split()
    assert (name, address, version.endswith("+Allot")) == ("gpu7", "127.0.0.1", True)
    assert int(uid) == (work / "out").stat().st_uid == pwd.getpwnam("nobody").pw_uid
    assert socket.gethostname() == HOST

    (secret := folder / "secret").write_text("of root")
    (work / "link").symlink_to(secret)
    ending = await ending_of(sbatch("true", output="link", launch={"account": "nobody"}))
    assert ("Permission denied" in ending.detail, secret.read_text()) == (True, "of root")


def test_an_agent_that_is_not_root_names_its_node_or_says_that_it_cannot(work):
    needs_root()
    program = f"""
import ctypes, os, pathlib, pwd, socket
from allot_agent.errands.slurm import folder, host_names, namespaces
os.setgid((nobody := pwd.getpwnam("nobody")).pw_gid), os.setuid(nobody.pw_uid)
ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as in a process that was never root.
(own := folder.RunnerFolder(dict.fromkeys(("folder", "memory_folder"), {str(work)!r}), nobody)).commands.mkdir()
(own.commands / ".allot-slurm").touch()
holds = namespaces.enter(host_names.plan(["a", "b"], ["localhost"] * 2, 1), own, nobody).has_names
print(holds, socket.gethostname(), os.getuid() == nobody.pw_uid, "127.1.0.1 a" in open("/etc/hosts").read())
"""
    allowed = subprocess.run(["unshare", "-r", "-m", "-u", "true"], user="nobody", capture_output=True).returncode == 0
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert said.stdout == ("True b True True\n" if allowed else f"False {HOST} True False\n"), said.stderr


def test_a_mount_that_fails_is_told_and_keeps_no_other_from_being_made(work):
    needs_root()
    (work / "sbatch").touch(0o755)
    program = f"""
import pwd, socket
from allot_agent.errands.slurm import folder, host_names, namespaces
namespaces._SYSTEM_PROGRAMS = [{str(work)!r}]
empty = folder.RunnerFolder(dict.fromkeys(("folder", "memory_folder"), {str(work)!r}), root := pwd.getpwuid(0))
view = namespaces.enter(host_names.plan(["a"], ["localhost"], 0), empty, root)
print(view.has_names, socket.gethostname(), *view.faults)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.fullmatch(r"True a A command .* reaches the real Slurm, .*\(No such file.*\n", said.stdout), said


def test_only_names_that_are_not_their_hosts_need_a_line():
    assert not host_names.plan([HOST, "b"], [HOST, "b.example"], 0).is_needed
    assert host_names.plan(["a", "b"], ["10.0.0.1", "b"], 0) == ("a", "10.0.0.1 a\n", ["10.0.0.1", "b"])


@pytest.mark.parametrize(
    ("cause", "expected", "due_to"),
    [
        ("preempted", ["warned", "stopped"], " DUE TO PREEMPTION"),
        ("cancelled", ["stopped"], ""),
        ("requeued", ["stopped"], " DUE TO JOB REQUEUE"),
    ],
)
async def test_only_a_job_that_must_give_way_is_warned_before_its_stop(sbatch, work, cause, expected, due_to):
    script = f"trap 'echo warned' USR1; trap 'echo stopped; exit' TERM; {WAITING}"
    supervised = sbatch(script, error="err", signal=10, signal_seconds=1, signal_batch=True)
    printed(supervised)
    direct(supervised, stop_cause=cause)
    supervised.tell(files.STOP)
    assert (await ending_of(supervised)).kind == "stopped"
    assert (work / "out").read_text().split() == ["ready", *expected]
    line = rf"slurmstepd: error: \*\*\* JOB \w+ ON {HOST} CANCELLED AT [-0-9]+T[:0-9]+{due_to} \*\*\*\n"
    assert re.match(line, (work / "err").read_text())


SAVING = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"saving "))
os.write(1, b"ready ")
while not os.path.exists("go"):
    time.sleep(0.01)
print("saved")
"""
LAUNCHER = """
import os, signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: print("passed-on", flush=True))
subprocess.run([sys.executable, "train.py"], env=os.environ | {"TORCHELASTIC_RUN_ID": "1"})
"""


@pytest.mark.parametrize("line", ["$1 train.py", "$1 train.py | tee log", "$1 launch.py", "$1 train.py & wait"])
async def test_a_program_gets_one_stop_signal_and_its_plumbing_lasts_until_it_has_saved(sbatch, work, line):
    (work / "train.py").write_text(SAVING)
    (work / "launch.py").write_text(LAUNCHER)
    supervised = sbatch(f"{line}; echo next", sys.executable, error="none")
    printed(supervised)
    supervised.tell(files.STOP)
    printed(supervised, 2)
    (work / "go").touch()
    assert (await ending_of(supervised)).signal == 15
    assert printed(supervised) == ["ready", "saving", "saved"]


async def test_a_script_goes_no_further_although_its_program_never_ends(sbatch, work):
    (work / "train.py").write_text(SAVING)
    supervised = sbatch("$1 train.py; echo next", sys.executable, error="none", launch={"grace_ms": 2000})
    printed(supervised)
    supervised.tell(files.STOP)
    assert (await ending_of(supervised)).kind == "stopped"
    assert (work / "out").read_text().split() == ["ready", "saving"]


@pytest.mark.parametrize("line", ["$1 train.py & wait", "$1 train.py | cat & wait"])
async def test_a_script_with_a_trap_on_exit_runs_its_trap_on_the_stop_signal_at_once(sbatch, work, line):
    (work / "train.py").write_text(SAVING)
    script = f"trap 'echo trapped' TERM; trap 'sleep 0.1; echo cleaned' EXIT; {line}"
    supervised = sbatch(script, sys.executable, error="none", launch={"grace_ms": 3_600_000})
    printed(supervised)
    supervised.tell(files.STOP)
    assert sorted(printed(supervised, 4)) == ["cleaned", "ready", "saving", "trapped"]
    (work / "go").touch()
    await ending_of(supervised)
    assert printed(supervised)[4:] == ["saved"]


async def test_a_trap_on_exit_gets_half_the_grace_and_outlasts_the_program(sbatch, work):
    (work / "train.py").write_text(SAVING)
    script = "trap 'touch go; sleep 0.7 && echo copied' EXIT; $1 train.py; echo next"
    supervised = sbatch(script, sys.executable, error="none", launch={"grace_ms": 8000})
    printed(supervised)
    supervised.tell(files.STOP)
    await ending_of(supervised)
    assert sorted((work / "out").read_text().split()) == ["copied", "ready", "saved", "saving"]


async def test_jobs_that_share_a_folder_leave_no_lease_in_it(sbatch, work):
    script = "echo ready; until [ -e go ]; do sleep 0.01; done"
    jobs = [sbatch(script, output=f"out{each}", launch={"shares_jobs_folder": False}) for each in range(3)]
    assert all(map(printed, jobs))
    assert len([*work.glob(".allot-fence-*")]) == 3
    (work / "go").touch()
    assert [(await ending_of(each)).exit_code for each in jobs] == [0, 0, 0]
    assert sorted(each.name for each in work.iterdir()) == ["go", "out0", "out1", "out2"]


async def test_the_warning_follows_a_changed_time_limit_and_ordered_signals_arrive(sbatch):
    supervised = sbatch(f"trap 'echo warned' USR1; trap 'exit 4' USR2; {WAITING}", signal=10, signal_batch=True)
    direct(supervised, time_limit_ms=3_600_000)
    printed(supervised)
    direct(supervised, time_limit_ms=60_001)
    assert printed(supervised, 2) == ["ready", "warned"]
    direct(supervised, ("SIGKILL", "steps"), ("SIGUSR2", "main"), time_limit_ms=60_001)
    assert (await ending_of(supervised))[0:3:2] == ("exited", 4)


def sent(timetable):
    """Plays a timetable to its end, and returns what was sent when."""
    times = []
    while (now := timetable.next_time) is not None:
        times += [(due, now) for due in timetable.take_due(now)]
    return times


@pytest.mark.parametrize(("grace", "lead"), [(120_000, 90_000), (60_000, 55_000), (6000, 5000), (0, 0)])
def test_a_preempted_job_gets_as_much_of_its_lead_as_the_grace_allows(grace, lead):
    (timetable := Timetable(0, 90_000)).stop("preempted", 100 + grace, 100)
    assert sent(timetable) == [(Due.WARNING, 100), (Due.STOP, 100 + lead)]


def test_a_cancellation_cuts_the_lead_short_and_no_warning_comes_twice():
    (timetable := Timetable(0, 90_000)).set_limit(100_000, 0)
    assert sent(timetable) == [(Due.WARNING, 10_000)]
    timetable.set_limit(101_000, 12_000)
    timetable.stop("preempted", 200_000, 13_000)
    timetable.stop("cancelled", 200_000, 14_000)
    assert sent(timetable) == [(Due.STOP, 14_000)]


def test_a_warning_waits_for_a_short_job_to_begin_and_comes_again_if_the_limit_is_raised():
    (timetable := Timetable(0, 90_000)).set_limit(60_000, 0)
    assert sent(timetable) == [(Due.WARNING, 30_000)]
    timetable.set_limit(600_000, 40_000)
    assert sent(timetable) == [(Due.WARNING, 510_000)]
