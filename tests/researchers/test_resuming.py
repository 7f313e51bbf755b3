"""Going on after a crash or a lost node, where nodes share storage and where they do not."""

import os

import pytest

from tests.harness import FOREVER, wait_for
from tests.researchers.conftest import move, node_of

pytestmark = pytest.mark.slow

CRASHES = "echo 40 > $ALLOT_CHECKPOINT_DIR/step; echo curve > loss; echo scribble >> run.sh; exit 1\n"
GOES_ON = "cat $ALLOT_CHECKPOINT_DIR/step loss; echo 41 > $ALLOT_CHECKPOINT_DIR/step\n"


@pytest.fixture(params=["member", "researcher"])
def person(request):
    return request.getfixturevalue(request.param)


def crashed(person, root):
    job = person.output("run", "-d", "sh", "run.sh", cwd=root).strip()
    assert person.ended(job)["state"] == "failed"
    return job


def test_a_new_job_starts_from_anothers_checkpoint_and_outputs_with_new_code(person, repository, folder):
    first = crashed(person, root := repository({"run.sh": CRASHES}))
    (root / "run.sh").write_text(GOES_ON)
    never_ran = person.submit(["no-such-program"], resume_from=first)
    person.ended(never_ran)
    for source in (first, never_ran):
        notice, *said = person.output("run", "--resume-from", source, "sh", "run.sh", cwd=root).splitlines()
        assert (said, f"replace what job {first} wrote in run.sh" in notice) == (["40", "curve"], True)
    last = person.get("/jobs", owner=person.name, limit=1)["items"][0]["id"]
    assert person.output("fetch", last, folder / "got") == f"{folder}/got/loss\n"
    assert person.output("run", "--scratch", "--resume-from", last, "sh", "-c", "cat $ALLOT_CHECKPOINT_DIR/*") == "41\n"


def test_only_ones_own_job_that_has_ended_or_is_awaited_can_be_resumed_from(live, member):
    saving = member.submit("trap 'echo last > $ALLOT_CHECKPOINT_DIR/a; exit' TERM; echo ready; sleep 3600 & wait")
    member.printed(saving, "ready")
    spec = {"command": ["sh", "-c", "cat $ALLOT_CHECKPOINT_DIR/a"], "resume_from": saving}
    assert "--after-end" in member.refused("POST", "/jobs", spec)["remedy"]
    assert "--after-end" in member.refused("POST", "/jobs?dry_run=true", spec)["remedy"]
    assert "You have no job" in live.new_user(member.budget).refused("POST", "/jobs", spec)["detail"]
    elsewhere = spec | {"after_end": [saving], "clusters": ["planned"]}
    assert "--cluster main" in member.refused("POST", "/jobs", elsewhere)["remedy"]
    job = member.post("/jobs", spec | {"after_end": [saving]})["id"]
    member.post(f"/jobs/{saving}/cancel")
    assert (member.ended(job)["state"], member.logs(job)) == ("succeeded", "last\n")


def test_a_retry_says_which_snapshot_it_has_and_revives_those_that_needed_it(person, repository):
    first = crashed(person, root := repository({"run.sh": CRASHES}))
    other = person.submit(["false"])
    child = person.output("run", "-d", "--after", first, "cat", "run.sh", cwd=root).strip()
    grandchild, doomed = person.submit(["true"], after=[child]), person.submit(["true"], after=[first, other])
    assert [person.ended(each)["state"] for each in (child, grandchild, doomed, other)] == [
        *["cancelled"] * 3,
        "failed",
    ]
    (root / "run.sh").write_text(GOES_ON)

    result = person.cli("retry", first)
    assert ("old snapshot" in result.stderr, f"{child} as " in result.stderr) == (True, True)
    assert person.ended(second := result.stdout.strip())["state"] == "failed"
    assert f"already retried as job {second}" in person.cli("retry", first).stderr
    person.ended(person.job(grandchild)["replaced_by"])

    assert person.output("retry", "-f", "--new-snapshot", second).endswith("40\ncurve\n")
    child, grandchild = (person.job(person.job(each)["replaced_by"])["replaced_by"] for each in (child, grandchild))
    assert (person.ended(grandchild)["state"], person.logs(child)) == ("succeeded", GOES_ON)
    assert person.job(doomed)["replaced_by"] is None


def test_retrying_a_group_revives_what_waited_for_it(member, folder):
    group = member.output("sweep", "--grid", "n=1,2", "--", "sh", "-c", f"[ {{n}} = 1 -o -e {folder}/fixed ]").strip()
    member.ended(summary := member.submit(["true"], after=[group]))
    (folder / "fixed").touch()
    member.output("retry", group)
    assert member.ended(member.job(summary)["replaced_by"])["state"] == "succeeded"


def test_a_job_that_is_not_resumable_is_retried_in_one_command_after_a_loss(member):
    job = member.submit(
        "ls $ALLOT_CHECKPOINT_DIR; touch $ALLOT_CHECKPOINT_DIR/a; echo $PPID; sleep 3600", resumable=False
    )
    os.kill(int(member.printed(job, "\n")), 9)
    member.ended(job)
    assert f"`allot retry {job}` runs it again." in member.output("why", job)
    again = member.output("retry", job).strip()
    assert member.printed(again, "\n").strip().isdecimal()
    assert "has not ended" in member.cli("retry", again).stderr


def test_a_job_that_starts_over_is_told_what_it_has_lost_and_will_meet(apart, researcher):
    job = researcher.submit("echo 1 >> results.csv; echo ready $ALLOT_ATTEMPT; exec sleep 3600")
    researcher.printed(job, "ready 1")
    move(apart, researcher, job)
    for said in (researcher.printed(job, "ready 2"), researcher.output("why", job)):
        assert "Attempt 2 has no checkpoint" in said
        assert "of running is lost. It will meet the outputs from before: results.csv." in said
    assert "results.csv" not in apart.new_user().output("why", job)


def test_a_gang_that_loses_a_replica_resumes_from_a_copy_of_one_moment(apart, researcher, folder):
    """Each replica saves step 1, and later only replica 0 gets to save step 2."""
    shard = "$ALLOT_CHECKPOINT_DIR/shard-$ALLOT_REPLICA"
    script = f"""[ $ALLOT_ATTEMPT = 1 ] || exec cat $ALLOT_CHECKPOINT_DIR/*
        echo 1 > {shard}; echo $PPID; trap 'echo 2 > {shard}; exit' TERM; {" ".join(FOREVER)} & wait"""
    job = researcher.submit(script, replicas=2, gpus=2)
    files = wait_for(lambda: (files := researcher.get(f"/jobs/{job}/files/checkpoint"))["size"] and files)
    assert (files["replicas"], files["copy_number"] is None) == ([0, 1], False)
    researcher.output("fetch", job, folder / "got", "--checkpoint")
    assert sorted(path.name for path in (folder / "got").iterdir()) == ["shard-0", "shard-1"]
    assert node_of(researcher.job(job)) != researcher.job(job)["attempts"][0]["placement"][1]["node"]

    os.kill(int(researcher.logs(job, replica=1)), 9)
    assert researcher.ended(job)["state"] == "succeeded"
    assert [researcher.logs(job, attempt=2, replica=each).split()[-2:] for each in (0, 1)] == [["1", "1"]] * 2


def test_a_new_snapshot_does_not_roll_back_a_file_that_only_the_job_has_changed(member, repository):
    first = crashed(member, root := repository({"run.sh": "echo 105 > step; exit 1", "step": "5\n"}))
    (root / "run.sh").write_text("cat step")
    assert member.output("retry", "-f", "--new-snapshot", first).endswith("\n105\n")


def test_each_retried_member_of_a_sweep_goes_on_from_its_own_checkpoint(member):
    script = "cd $ALLOT_CHECKPOINT_DIR; echo {n} >> steps; echo $(cat steps); exit 1"
    group = member.output("sweep", "--scratch", "--grid", "n=1,2", "--", "sh", "-c", script).strip()
    for flags, said in (([], ["2 2", "1 1"]), (["--from-scratch"], ["2", "1"])):
        member.cli("wait", group)
        member.output("retry", *flags, group)
        member.cli("wait", group)
        assert [member.logs(job["id"]).strip() for job in member.get("/jobs", group=group, limit=2)["items"]] == said
