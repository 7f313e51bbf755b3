"""What a Slurm job finds on its nodes, where real Slurm cannot give the answer."""

import json
import re

import pytest

from tests.harness import wait_for
from tests.slurm import cluster

SAVING = """#!/bin/bash
#SBATCH --nodes=2 --signal=USR1@90 --output=out
echo "run ${SLURM_RESTART_COUNT:-0}"
[ -n "$SLURM_RESTART_COUNT" ] && exit 3
srun bash -c 'trap "echo saved on $(hostname); exit" USR1; touch ready-$SLURM_NODEID; sleep 3600 & wait'
"""


@pytest.mark.slow
class TestNodes:
    def test_a_drained_job_is_warned_in_time_to_save_and_keeps_its_output(self, sh, ada, slurm_site):
        (sh.folder / "job.sh").write_text(SAVING)
        job_id = sh("sbatch --parsable job.sh; appears ready-0 ready-1").split()[0]
        slurm_site.admin.post("/nodes/gpu2/drain", {"force": True})
        try:
            ada.until(job_id, lambda job: job["state"] == "queued")
        finally:
            slurm_site.admin.post("/nodes/gpu2/resume")
        assert ada.ended(job_id)["exit_code"] == 3
        lines = (output := (sh.folder / "out").read_text()).splitlines()
        assert (lines[0], lines[-1]) == ("run 0", "run 1"), output
        assert sorted(line for line in lines if "saved" in line) == ["saved on gpu1", "saved on gpu2"], output
        assert re.search(rf"\* JOB {job_id} ON gpu1 CANCELLED AT \S+ DUE TO PREEMPTION \*", output)
        assert "saved on gpu2" in ada.logs(job_id)

    def test_a_job_with_no_variables_is_signed_in_and_reaches_its_nodes_by_name(self, sh):
        (sh.folder / "job.sh").write_text(
            "#!/bin/bash\nsrun --label getent hosts gpu1 gpu2 | sort | xargs\n"
            "env -i $(type -p sbatch) -WQ -o inner --wrap 'echo $SLURM_NNODES $SLURM_MEM_PER_CPU'; cat inner\n"
        )
        said = sh("batch --nodes=2 --export=NONE job.sh").splitlines()
        assert said[:2] == ["0: 127.1.0.1 gpu1 0: 127.1.0.2 gpu2 1: 127.1.0.1 gpu1 1: 127.1.0.2 gpu2", "1 4000"]

    def test_a_jobs_token_serves_slurms_commands_on_its_owners_jobs_and_nothing_else(self, sh, ada, slurm_site):
        admin = slurm_site.admin
        others = admin.submit(["true"], budget="physics", held=True)
        native = ada.submit(["sleep", "3600"], budget="physics", signed_in=True)
        script = 'cp "$ALLOT_CREDENTIALS" new; mv new sign-in; sleep 3600'
        parent = sh(f"sbatch --parsable --wrap '{script}'; appears sign-in").split()[0]
        job = slurm_site.person(json.loads((sh.folder / "sign-in").read_text())["token"], ada.name)
        ada.running(native)
        admin.call("PATCH", f"/users/{ada.name}", {"admin": True})
        try:
            for request in [
                ("POST", f"/users/{ada.name}/tokens", {"scope": "read"}),
                ("POST", "/users", {"name": "eve"}),
                ("POST", "/budgets/edits", {"edits": []}),
                ("PUT", "/site"),
                ("POST", "/nodes/gpu1/drain"),
                ("POST", "/jobs", {"command": ["true"]}),
                ("POST", f"/jobs/{others}/cancel"),
                ("GET", f"/jobs/{others}/script"),
                ("POST", f"/jobs/{native}/requeue"),
            ]:
                assert job.refused(*request)["status"] == 403, request
            assert job.post("/jobs/cancel", {"ids": [others]})["ids"] == []
            assert "cannot enter it" in " ".join(job.cli("exec", native, "--", "true").stderr.split())
        finally:
            admin.call("PATCH", f"/users/{ada.name}", {"admin": False})

        inner = f"sbatch --parsable -H -d afterany:{parent} -o inner --wrap 'squeue -h -j $SLURM_JOB_ID -o %T'"
        child = ada.output("exec", parent, "--", "sh", "-c", f"id=$({inner}) && scontrol release $id && echo $id")
        job.post(f"/jobs/{parent}/cancel")
        assert ada.ended(child.strip())["state"] == "succeeded"
        assert ((sh.folder / "inner").read_text(), job.refused("GET", "/jobs")["status"]) == ("RUNNING\n", 401)

    def test_exec_has_the_jobs_commands_names_and_variables_and_no_secret(self, sh, ada):
        job_id = sh("sbatch --parsable --nodes=2 --wrap 'srun touch ready; sleep 3600'; appears ready").split()[0]
        script = "hostname; srun -N1 -n1 -w gpu1 hostname; env | grep -cE '^ALLOT_.*(TOKEN|KEY)'; "
        script += "PATH=/usr/bin:$PATH sbatch -V"
        for replica, node in enumerate(("gpu1", "gpu2")):
            said = ada.output("exec", "--replica", str(replica), job_id, "--", "sh", "-c", script).split()
            assert (said[:3], said[-1].endswith("+Allot")) == ([node, "gpu1", "0"], True)

    def test_a_step_runs_on_while_the_agents_restart(self, sh, ada, slurm_site):
        task = "touch ready-$SLURM_NODEID; until [ -e go ]; do sleep 0.1; done"
        (sh.folder / "job.sh").write_text(f"#!/bin/bash\nsrun sh -c '{task}' && srun hostname | sort\n")
        job_id = sh("sbatch --parsable --nodes=2 -o out job.sh; appears ready-0 ready-1").split()[0]
        for name in ("gpu1", "gpu2"):
            slurm_site.agents[name].kill()
            slurm_site.agents[name].wait()
            flags = ["--virtual", str(cluster.NODES[name].gpus), "--jobs-dir", slurm_site.folder / "jobs"]
            slurm_site.start_agent(name, flags, {"PYTHONPATH": str(slurm_site.folder / "host")})
        (sh.folder / "go").touch()
        job = ada.ended(job_id)
        assert (job["state"], len(job["attempts"]), (sh.folder / "out").read_text()) == ("succeeded", 1, "gpu1\ngpu2\n")

    def test_why_names_a_file_that_cannot_be_opened(self, sh, ada):
        job_id = sh("sbatch --parsable --nodes=2 --output=/proc/out --wrap true").split()[0]
        assert ada.ended(job_id)["state"] == "failed"
        assert "cannot open its output file '/proc/out'" in " ".join(ada.output("why", job_id).split())

    def test_a_native_job_gets_a_signal(self, ada):
        job_id = ada.submit(["sh", "-c", "trap 'exit 7' USR1; echo ready; sleep 3600 & wait"], budget="physics")
        ada.printed(job_id, "ready")
        ada.running(job_id)
        ada.post(f"/jobs/{job_id}/signal", {"signal": "USR1", "to": "main"})
        assert wait_for(lambda: ada.job(job_id)["exit_code"]) == 7
