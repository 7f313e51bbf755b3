"""Two attempts of one job under real supervisors, with no control plane at all."""

import os
import subprocess

import psutil
import pytest

from allot_agent.supervisor import files
from tests.agent.conftest import ending_of, printed
from tests.harness import needs_root, wait_for

WRITER = 'trap "" TERM; echo $PPID $$; while :; do echo $ALLOT_ATTEMPT >> {}/trace; sleep 0.01; done'


def turns(folder):
    """The attempts in the order in which they wrote."""
    trace = (folder / "trace").read_text().split()
    return [attempt for attempt, before in zip(trace, ["", *trace], strict=False) if attempt != before]


@pytest.mark.parametrize("is_shared", [True, False])
async def test_a_replacement_starts_only_once_the_attempt_before_is_dead(start, folder, is_shared):
    (project := folder / "project").mkdir()
    terms = {"lease_ms": 3000, "workdir": str(project), "shares_jobs_folder": is_shared, "grace_ms": 0}
    first = start(WRITER.format(folder), replica=("7", 1, 0), **terms)
    wait_for((folder / "trace").exists)
    second = start(WRITER.format(folder), replica=("7", 2, 0), jobs="jobs" if is_shared else "other", **terms)
    ending = await ending_of(first)
    assert (ending.kind, ending.detail) == ("lost", "a later attempt has replaced it")
    wait_for(lambda: "2" in turns(folder))
    second.tell(files.STOP)
    assert ((await ending_of(second)).kind, turns(folder)) == ("stopped", ["1", "2"])
    assert not [*project.iterdir(), *folder.glob("*/*/7/.allot-fence")]


async def test_an_attempt_that_comes_after_its_replacement_never_runs(start, folder):
    second = start(WRITER.format(folder), replica=("7", 2, 0), grace_ms=0)
    wait_for((folder / "trace").exists)
    assert (await ending_of(start(WRITER.format(folder), replica=("7", 1, 0)))).kind == "lost"
    second.tell(files.STOP)
    assert ((await ending_of(second)).kind, turns(folder)) == ("stopped", ["2"])


async def test_the_lease_of_a_frozen_host_runs_out_and_its_job_is_killed_when_it_wakes(start, folder):
    first = start(WRITER.format(folder), replica=("7", 1, 0), lease_ms=1000)
    frozen = [psutil.Process(int(pid)) for pid in printed(first, 2)]
    for process in frozen:
        process.suspend()
    (lease,) = folder.glob("jobs/*/7/.allot-fence/1-0")
    second = start(["date", "+%s.%N"], replica=("7", 2, 0), lease_ms=1000)
    assert (await ending_of(second)).exit_code == 0
    assert float(printed(second)[0]) >= lease.stat().st_mtime + 1
    frozen[0].resume()
    assert (await ending_of(first)).kind == "lost"


async def test_a_job_is_paused_while_its_storage_hangs_and_then_goes_on(start, folder):
    supervised = start("echo $$; exec sleep 3600", replica=("7", 1, 0), lease_ms=1000)
    job = psutil.Process(int(printed(supervised)[0]))
    # Opening a FIFO hangs, as a file on a server that is away does.
    (lease,) = folder.glob("jobs/*/7/.allot-fence/1-0")
    os.mkfifo(hanging := folder / "fifo")
    hanging.replace(lease)
    wait_for(lambda: job.status() == psutil.STATUS_STOPPED)
    reader = os.open(lease, os.O_RDONLY | os.O_NONBLOCK)
    wait_for(lambda: job.status() == psutil.STATUS_SLEEPING)
    supervised.tell(files.STOP)
    assert (await ending_of(supervised)).exit_code == 143
    os.close(reader)


async def test_a_job_that_deletes_its_fence_runs_on(start, folder):
    script = 'cd "$ALLOT_CHECKPOINT_DIR/.."; rm -r .allot-fence; until [ -e .allot-fence/1-0 ]; do sleep 0.02; done'
    ending = await ending_of(start(script, lease_ms=1000))
    assert (ending.kind, ending.exit_code) == ("exited", 0)


async def test_the_fence_is_written_with_the_owners_rights(start, folder):
    needs_root()
    (read_only := folder / "read-only").mkdir(0o755)
    script = 'cd "$ALLOT_CHECKPOINT_DIR/../.allot-fence"; rm 1-0; until stat -c %U 1-0 2>&-; do sleep 0.02; done'
    supervised = start(script, account="nobody", lease_ms=1000, workdir=str(read_only), shares_jobs_folder=False)
    await ending_of(supervised)
    assert (printed(supervised), list(read_only.iterdir())) == (["nobody"], [])


async def test_git_does_not_see_a_fence(start, folder):
    subprocess.run(["git", "init", "-q", project := folder / "project"], check=True)
    supervised = start("ls -d .allot-*; git status --porcelain", workdir=str(project), shares_jobs_folder=False)
    await ending_of(supervised)
    assert [word.startswith(".allot-fence") for word in printed(supervised)] == [True]
