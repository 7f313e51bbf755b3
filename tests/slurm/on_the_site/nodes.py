"""What a Slurm job finds on its nodes, where real Slurm cannot give the answer."""

import re

from tests.harness import wait_for

SAVING = """#!/bin/bash
#SBATCH --nodes=2 --signal=USR1@90 --output=out
echo "run ${SLURM_RESTART_COUNT:-0}"
[ -n "$SLURM_RESTART_COUNT" ] && exit 3
srun bash -c 'trap "echo saved on $(hostname); exit" USR1; touch ready-$SLURM_NODEID; sleep 3600 & wait'
"""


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
