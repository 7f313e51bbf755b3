"""`srun` and `salloc` outside a job, which reach their nodes through the API's tunnel."""

import contextlib
import random
import signal
import subprocess

import pytest

import allot
from tests.harness import is_alive, wait_for
from tests.terminals import Terminal

SAYS_WHO = "echo $SLURM_JOB_ID $$; exec sleep 600"


@contextlib.contextmanager
def started(person, *command):
    """Gives the process of a command, and the two words of its first line of output."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=person.env, cwd="/", text=True, **streams) as process:
        try:
            job_id, pid = process.stdout.readline().split()
            yield process, job_id, int(pid)
        finally:
            process.kill()


@pytest.mark.slow
class TestAllocations:
    def test_srun_streams_any_bytes_both_ways_and_its_job_ends_as_its_tasks_did(self, ada):
        data = random.Random(4).randbytes(2_000_000)
        command = ["srun", "-Q", "-N2", "-i1", "sh", "-c", "cat; exit $SLURM_PROCID"]
        result = subprocess.run(command, input=data, env=ada.env, cwd="/", capture_output=True, timeout=60, check=False)
        assert (result.returncode, result.stdout == data) == (1, True), result.stderr
        job = ada.ended(ada.get("/jobs", owner=ada.name)["items"][0]["id"])
        assert (job["state"], job["exit_code"], len(job["attempts"])) == ("failed", 1, 1)

    def test_a_killed_srun_gives_its_job_back(self, ada):
        with started(ada, "srun", "sh", "-c", SAYS_WHO) as (srun, job_id, task):
            srun.kill()
            assert ada.ended(job_id)["state"] == "cancelled"
            assert not is_alive(task)

    def test_only_its_owner_enters_a_job_and_a_killed_srun_ends_only_its_step(self, ada, slurm_site):
        with started(ada, "salloc", "sh", "-c", SAYS_WHO) as (salloc, job_id, _):
            as_admin = slurm_site.admin.env | {"PATH": ada.env["PATH"]}
            refused = subprocess.run(
                ["srun", "--jobid", job_id, "true"], env=as_admin, capture_output=True, check=False
            )
            assert b"Access/permission denied" in refused.stderr
            with started(ada, "srun", "--jobid", job_id, "sh", "-c", SAYS_WHO) as (_, _, task):
                pass
            wait_for(lambda: not is_alive(task), "the task's end")
            with allot.Client(ada.env["ALLOT_URL"], ada.env["ALLOT_TOKEN"]) as client:
                wait_for(lambda: [each.state for each in client.steps([job_id])] == ["cancelled"], "the step's report")
            other = slurm_site.new_user()
            assert [(each["name"], each["signal"]) for each in other.get("/steps", job=job_id)["items"]] == [
                ("step", 9)
            ]
            assert ada.job(job_id)["state"] == "running"
            salloc.send_signal(signal.SIGHUP)
            assert (salloc.wait(60), ada.ended(job_id)["exit_code"]) == (0, 129)

    def test_a_shell_on_a_node_inside_sallocs_shell(self, ada):
        with Terminal(["salloc", "-w", "gpu2", "bash", "--norc"], ada.env, "/") as terminal:
            terminal.shows("Granted job allocation")
            terminal.types("srun --pty sh -c 'stty size; read x; echo $x $SLURMD_NODENAME; exit 3'; exit")
            terminal.shows("30 100")
            terminal.types("on")
            terminal.shows("on gpu2")
            terminal.shows("Relinquishing job allocation")
            assert terminal.exit_code() == 3
