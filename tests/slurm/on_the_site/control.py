"""What scontrol and scancel do beyond the recorded cases: rights, whole arrays, nodes, and native jobs."""

import subprocess
import sys

import pytest

from tests.harness import FOREVER, wait_for


def slurm(person, *words, **variables):
    """Returns a command's exit code and the lines that it prints."""
    command = [sys.executable, "-m", "allot.cli.slurm", *words]
    done = subprocess.run(
        command, env=person.env | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return done.returncode, done.stdout.splitlines()


def held(person, *options):
    return slurm(person, "sbatch", "--parsable", "-H", "-b", "now+1day", *options, "--wrap", "true")[1][-1]


@pytest.mark.slow
class TestControl:
    def test_nobody_touches_anothers_jobs_or_lifts_an_admins_hold(self, slurm_site, ada):
        array, other = held(ada, "-a", "0-2"), slurm_site.new_user()
        denied = f"Access/permission denied for job {array}"
        for words in (
            ("release", array),
            ("update", f"job={array}", "name=x"),
            ("update", f"job={array}", "arraytask=1"),
        ):
            status, lines = slurm(other, "scontrol", *words)
            assert (status, lines[0]) == (1, denied)
        status, lines = slurm(other, "scancel", f"{array}_1")
        assert (status, lines[0]) == (
            1,
            f"scancel: error: Kill job error on job id {array}_1: Access/permission denied",
        )
        assert slurm(other, "scancel", "-t", "PD") == (0, [])
        assert slurm(slurm_site.admin, "scontrol", "hold", f"{array}_2") == (0, [])
        assert slurm(ada, "scontrol", "release", array)[1][0] == denied
        assert slurm(ada, "squeue", "-ho", "%K %r") == (0, ["0-1 JobHeldUser", "2 JobHeldAdmin"])

    def test_a_long_list_is_whole(self, ada):
        array = held(ada, "-a", "1-300")
        assert slurm(ada, "squeue", "-hrj", array, "-o%K") == (0, list(map(str, range(1, 301))))

    def test_an_empty_filter_cancels_nothing(self, ada):
        job = held(ada)
        assert [slurm(ada, "scancel", "--me", option, "")[0] for option in ("-n", "-p", "-u")] == [1, 1, 1]
        for words in (("scancel", "--me", ""), ("scancel", job, ","), ("scontrol", "release", "")):
            assert slurm(ada, *words)[0] == 1
        assert slurm(ada, "squeue", "-hj", job, "-o%T") == (0, ["PENDING"])

    def test_the_first_members_own_id_means_itself_alone(self, ada):
        array = held(ada, "-a", "0-2")
        notice = f"Inside job {array}, that id means only {array}_0. For the whole array write '{array}_*'."
        assert slurm(ada, "scontrol", "release", array, ALLOT_JOB_ID=array) == (0, [f"scontrol: {notice}"])
        assert slurm(ada, "scancel", array, ALLOT_JOB_ID=array) == (0, [f"scancel: {notice}"])
        waiting = ("squeue", "-htPD", "-o", "%K %r")
        wait_for(lambda: slurm(ada, *waiting) == (0, ["1-2 JobHeldUser"]), "the first member to be cancelled")
        assert slurm(ada, "scancel", f"{array}_*", ALLOT_JOB_ID=array) == (0, [])
        wait_for(lambda: slurm(ada, *waiting) == (0, []), "the others to be cancelled")

    def test_an_array_is_changed_whole_or_not_at_all_and_a_name_takes_only_its_bearers(self, ada):
        array = held(ada, "-a", "0-2", "-t", "10", "-J", "all")
        update = ("scontrol", "update", f"JobId={array}")
        assert slurm(ada, "scontrol", "update", f"JobId={array}_1", "Name=one", "TimeLimit=20") == (0, [])
        assert slurm(ada, *update, "TimeLimit+=5") == (0, [])
        # Only the last member would wait for itself.
        assert slurm(ada, *update, f"Dependency=afterok:{array}_2", "Name=half", "Comment=half")[0] == 1
        assert slurm(ada, "scontrol", "release", "Name=one") == (0, [])
        assert slurm(ada, "scontrol", "hold", "Name=half")[0] == 1
        lines = slurm(ada, "squeue", "-hr", "-SK", "-o", "%j %l %k %r")[1]
        assert [line.rpartition(" ")[0] for line in lines] == [
            "all 15:00 (null)",
            "one 25:00 (null)",
            "all 15:00 (null)",
        ]
        assert [line.endswith("JobHeldUser") for line in lines] == [True, False, True]
        assert slurm(ada, "scontrol", "release", "Name=all") == (0, [])

    def test_a_native_job_is_changed_signalled_and_cancelled(self, ada):
        job = ada.submit(FOREVER, budget="physics", held=True)
        changes = ("Partition=legacy", "Account=biology", "TimeLimit=20", "Nice=-3", "Name=renamed")
        assert slurm(ada, "scontrol", "update", "job", job, *changes) == (0, [])
        assert slurm(ada, "scontrol", "release", "name=renamed") == (0, [])
        ada.running(job)
        assert slurm(ada, "scontrol", "update", f"JobId={job}", "TimeLimit+=5") == (0, [])
        assert slurm(ada, "squeue", "-hj", job, "-o", "%P %a %l %y %N") == (0, ["legacy biology 25:00 -3 old1"])
        assert slurm(ada, "scancel", "-s", "USR1", "-w", "old1") == (0, [])
        ada.ended(job)
        assert slurm(ada, "sacct", "-nPXj", job, "-o", "state,exitcode") == (0, ["FAILED|0:10"])

    def test_an_admin_drains_and_resumes_nodes(self, slurm_site, ada):
        admin, drain = slurm_site.admin, ("scontrol", "update", "NodeName=gpu[1-2]", "State=DRAIN", "Reason=new fans")
        assert slurm(ada, *drain)[1][0] == "slurm_update error: Invalid user id"
        try:
            assert slurm(admin, *drain) == (0, [])
            assert slurm(ada, "sinfo", "-hRo", "%E|%u|%N") == (0, ["new fans|admin|gpu[1-2]"])
        finally:
            assert slurm(admin, "scontrol", "update", "node=gpu[1-2]", "state=resume") == (0, [])
        wait_for(lambda: all(node["state"] == "ready" for node in admin.get("/nodes")["items"]), "the nodes to return")

    def test_the_reports_import_nothing_slow_and_host_lists_need_no_client(self, ada):
        def loaded(*words):
            command = [sys.executable, "-X", "importtime", "-m", "allot.cli.slurm", *words]
            done = subprocess.run(command, env=ada.env, capture_output=True, text=True, check=True)
            return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

        job = held(ada)
        for words in (
            "squeue",
            "sacct",
            "sinfo",
            "sshare",
            "sacctmgr show user",
            f"scontrol show job {job}",
            "scancel 1",
        ):
            assert loaded(*words.split()) & {"allot.client", "pydantic", "httpx", "click", "asyncio"} == {
                "allot.client"
            }
        assert loaded("scontrol", "show", "hostnames", "a[1-2]") & {"allot.client", "allot_protocol.views"} == set()

    def test_allots_own_commands_take_an_arrays_id_for_all_of_it(self, ada):
        array = held(ada, "-a", "1-3")

        def reasons():
            return slurm(ada, "squeue", "-hr", "-j", array, "-o", "%r")[1]

        ada.output("release", array)
        wait_for(lambda: reasons() == ["BeginTime"] * 3, "all to be released")
        ada.output("hold", f"{array}_1")
        wait_for(lambda: sorted(reasons()) == ["BeginTime", "BeginTime", "JobHeldUser"], "one to be held")
        assert f"{array}_3" in ada.output("jobs").split()
        counts, first, *_ = ada.output("why", array).splitlines()
        assert counts.startswith("Group g")
        assert first == f"Job {array}_1 waits. It is held by ada. `allot release {array}_1` lets it run."
        ada.output("cancel", array)
        waited = ada.cli("wait", array)
        assert (waited.returncode, "3 cancelled" in waited.stdout) == (1, True)
