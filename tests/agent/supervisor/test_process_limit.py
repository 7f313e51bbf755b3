import sys

import pytest

from allot_agent.supervisor import files
from allot_agent.supervisor.linux.cgroup import Cgroup
from tests.agent.conftest import ending_of, printed
from tests.harness import unavailable, unique

# However the limit fails, this starts no more than 40.
FORKS = """
import os, sys, time
for started in range(40):
    try:
        if os.fork() == 0:
            time.sleep(3600)
    except BlockingIOError:
        break
print(started, flush=True)
time.sleep(int(sys.argv[1]))
sys.exit(3)
"""


@pytest.fixture
def _pids_controller():
    unset = (group := Cgroup(unique("allot-test-pids-"))).limit_processes(1)
    group.remove()
    if unset:
        unavailable("needs the right to make a cgroup with the pids controller")


@pytest.mark.usefixtures("_pids_controller")
async def test_a_job_is_held_to_its_processes_and_told_so(start):
    greedy = start([sys.executable, "-S", "-c", FORKS, "0"], processes=10)
    ending = await ending_of(greedy)
    assert (printed(greedy), ending.exit_code) == (["9"], 3)
    assert "reached its limit of 10 processes and threads" in ending.detail
    assert not Cgroup(greedy.launch["cgroup"]).processes()


@pytest.mark.usefixtures("_pids_controller")
async def test_one_at_its_limit_leaves_room_for_others_and_can_be_killed(start):
    greedy = start([sys.executable, "-S", "-c", FORKS, "3600"], processes=10)
    printed(greedy)
    beside = await ending_of(start("true | true; exit 1", processes=10))
    assert (beside.exit_code, beside.detail) == (1, "")
    greedy.tell(files.KILL)
    assert ((ending := await ending_of(greedy)).kind, ending.stuck) == ("stopped", False)


def test_cgroups_v2_get_a_limit_within_half_of_what_is_allowed_above(tmp_path):
    """On a folder laid out like the kernel's, since a host has only one version of cgroups."""
    (folder := tmp_path / "allot/job").mkdir(parents=True)
    given = {"cgroup.controllers": "pids", "pids.max": "1000\n", "allot/pids.max": "max\n"}
    written = ("cgroup.subtree_control", "allot/cgroup.subtree_control", "allot/job/pids.max", "allot/job/cgroup.procs")
    for name, text in (given | dict.fromkeys(written, "") | {"allot/job/pids.events": "max 0\n"}).items():
        (tmp_path / name).write_text(text)
    group = Cgroup("job", str(tmp_path))
    assert group.limit_processes(65_536) == []
    group.enter()
    assert [(tmp_path / name).read_text() for name in written] == ["+pids", "+pids", "500", "0"]
    assert group.process_limit_reached() == 0
    (folder / "pids.events").write_text("max 7\n")
    group.forbid_new_processes()
    assert (group.process_limit_reached(), int((folder / "pids.max").read_text())) == (500, 0)
