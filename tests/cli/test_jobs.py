import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from allot_protocol.base.sockets import free_port
from tests.harness import ALLOT, FOREVER, allot, clean_environment, wait_for

TRAINER = Path(__file__).parent.parent / "end_to_end" / "trainer.py"


def test_run_prints_the_output_and_exits_with_the_jobs_code(live, member):
    result = member.cli("run", "--gpus", 2, "-e", "WORD=a=b", "--", "sh", "-c", "pwd; echo $WORD >&2; exit 3")
    assert (result.returncode, result.stdout) == (3, f"{live.folder}\na=b\n")
    assert "runs on main-1 (GPU 0,1), protected until" in result.stderr
    assert "failed. It exited with code 3 on main-1." in result.stderr


def test_run_leaves_the_commands_own_options_alone(member):
    assert member.output("run", "echo", "--gpus", "9") == "--gpus 9\n"


@pytest.mark.slow
def test_run_follows_a_job_across_a_preemption(live, member):
    command = [*ALLOT, "run", "--gpus=8", "--replicas=2", "--min-runtime=0", sys.executable, TRAINER, "30"]
    with subprocess.Popen(command, env=member.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        first = run.stdout.readline()
        live.admin.submit(["true"])
        rest, told = run.stdout.read(), run.stderr.read()
    assert run.returncode == 0
    assert (first + rest).count("] 1\n") == 2
    assert "] 30\n" in rest
    assert "attempt 1 preempted. Gave way to job" in told
    assert "(attempt 2)" in told


def test_ctrl_c_cancels_the_job_that_run_follows(member):
    command = [*ALLOT, "run", "sh", "-c", "echo $ALLOT_JOB_ID; sleep 3600"]
    with subprocess.Popen(command, env=member.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
        job = run.stdout.readline().strip()
        run.send_signal(signal.SIGINT)
    assert (run.returncode, member.ended(job)["state"]) == (130, "cancelled")


def test_detach_prints_the_id_for_wait_and_logs(member):
    job = member.output("run", "--detach", "--", "sh", "-c", "echo out; exit 4").strip()
    assert member.cli("wait", job).returncode == 4
    assert member.output("logs", job) == member.output("logs", "--follow", job) == "out\n"
    assert json.loads(member.output("why", job, "--json"))["exit_code"] == 4


@pytest.mark.slow
def test_why_gives_the_reason_its_figures_and_the_promised_start(live, member):
    holder = live.new_user(live.new_budget())
    holder.running(holder.submit(FOREVER, gpus=8, replicas=2, min_runtime="2h"))
    job = member.submit(["true"], gpus=8)
    start_by = member.waiting(job, "protected")["start_by"]
    said = member.output("why", job)
    assert said.startswith(f"Job {job} waits. It needs 8 GPUs on main, and 8 of them are protected until")
    assert f"it starts by {start_by[:4]}" in said
    assert "starts within " in member.output("jobs")
    assert "It would wait" in member.output("run", "--dry-run", "true")
    assert member.cli("wait", job, "--timeout", "100ms").returncode == 124

    member.output("hold", job)
    assert f"allot release {job}" in member.output("why", job)
    member.output("release", job)
    result = member.cli("cancel", "0", job)
    assert (result.returncode, result.stdout) == (1, f"Job {job} is being cancelled.\n")
    assert member.ended(job)["state"] == "cancelled"


def test_submit_reads_a_job_file_as_its_writer_meant_it(live, member):
    (project := live.folder / "project").mkdir()
    text = "Command: pwd; echo $SWITCH $VERSION\nworkdir: .\nmin-runtime: 8:00:00\nresumable: no\n"
    text += "env:\n  SWITCH: no\n  VERSION: 3.10\n"
    (project / "job.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    job = member.ended(member.output("submit", project / "job.yaml").strip())
    assert (job["min_runtime"], job["resumable"]) == ("8h", False)
    assert member.logs(job["id"]) == f"{project}\nno 3.10\n"


def test_a_table_shows_markup_and_control_codes_as_text(member):
    member.submit(["echo", "[red]\x1b[2J"], clusters=["planned"])
    assert r"echo '[red]\x1b[2J'" in member.output("jobs")


def test_a_refusal_is_one_line(member):
    result = member.cli("run", "--min-runtime", "30", "true")
    assert (result.returncode, result.stderr) == (1, "allot: min_runtime: 30 has no unit. Write 30s, 30m or 30h.\n")


def test_an_unreachable_server_is_one_line(folder):
    url = f"http://127.0.0.1:{free_port()}"
    result = allot("jobs", env=clean_environment(folder) | {"ALLOT_URL": url, "ALLOT_TOKEN": "any"})
    assert result.returncode == 1
    assert (
        result.stderr
        == f"allot: Cannot reach Allot at {url} (Connection refused). Check that it is running, and the address.\n"
    )
    assert "allot login" in allot("jobs", env=clean_environment(folder)).stderr


def test_logs_can_be_cut_short_by_a_pipe(member):
    job = member.ended(member.submit("seq 300000"))["id"]
    wait_for(lambda: member.logs(job).endswith("300000\n"))
    piped = subprocess.run(
        ["sh", "-c", '"$@" | head -1', "sh", *ALLOT, "logs", job], env=member.env, capture_output=True, text=True
    )
    assert (piped.stdout, piped.stderr) == ("1\n", "")


def test_what_the_server_refuses_in_a_job_file_has_its_line_too(member, folder):
    (folder / "job.yaml").write_text("command: [train]\nMin-Runtime: 9h\n")
    assert "job.yaml, line 2: min_runtime is 9h" in member.cli("submit", folder / "job.yaml").stderr
