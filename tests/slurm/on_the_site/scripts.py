"""What Allot says about a batch script where Slurm says less, or nothing."""

import sys


class TestScripts:
    def test_a_refusal_by_the_site_names_the_line(self, sh):
        (sh.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -n1\n#SBATCH -p nowhere\n#SBATCH -d afterok:999999\n")
        said = sh("sbatch -d '' job.sh; sbatch -p main job.sh")
        assert "failed: Invalid partition name specified\n! sbatch: error: job.sh, line 3: " in said
        assert "failed: Job dependency problem\n! sbatch: error: job.sh, line 4: " in said

    def test_waiting_for_a_job_that_never_ran_fails(self, sh):
        assert sh("sbatch -W -H --parsable --wrap true | xargs -n1 scancel; echo ${PIPESTATUS[0]}").strip() == "1"

    def test_allot_run_points_to_sbatch_and_still_runs_the_script(self, sh):
        (sh.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH --nodes=2\necho ran on $ALLOT_REPLICAS\n")
        said = sh(f"{sys.executable} -m allot run --budget physics --workdir . -- sh job.sh")
        assert ("ran on 1" in said, "run `sbatch job.sh`" in said) == (True, True), said
