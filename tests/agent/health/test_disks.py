"""Real jobs fill a small tmpfs, and the check says whose fault that is."""

import os
import time

import pytest

from allot_agent.health.disks import Disks
from allot_agent.supervisor import files
from allot_core.model.faults import Harm
from tests.agent.conftest import ending_of, printed
from tests.harness import small_disk

MIB = 2**20
FILL = "head -c 20M /dev/zero"
STAY = "echo done; exec sleep 3600"


@pytest.fixture
async def node(folder, start):
    """A node whose jobs folder is on a disk of 16 MiB."""

    class Node:
        def __init__(self):
            self.replicas, self.disk = [], folder / "disk"
            self.disks = Disks([self.disk / "jobs"], folder / "no-cache", lambda: self.replicas)

        async def runs(self, script, *, exits=False, **options):
            await self.fault()
            time.sleep(0.02)  # Files' times have ticks.
            script = f"exec 2> /dev/null; {script}; {'exit 1' if exits else STAY}"
            self.replicas.append(replica := start(script, jobs="disk/jobs", grace_ms=0, **options))
            await ending_of(replica) if exits else printed(replica)
            return replica.id[:2]

        async def fault(self):
            return next(iter(await self.disks.faults(MIB, 60)), None)

    with small_disk(folder / "disk", "16m", inodes=500):
        (folder / "disk/common").mkdir()
        yield (node := Node())
        for replica in node.replicas:
            replica.tell(files.KILL)
            await ending_of(replica)


@pytest.mark.parametrize(
    ("script", "exits"),
    [
        (f"{FILL} > output", False),
        (f"{FILL} > $ALLOT_CHECKPOINT_DIR/state", True),
        (f"exec 3> $COMMON/../hidden; rm $COMMON/../hidden; {FILL} >&3", False),
        (f"{FILL} > $TMPDIR/scratch", True),
        ("seq 600 | xargs touch", True),
    ],
)
async def test_the_job_that_fills_a_disk_is_named_and_its_neighbour_is_not(node, script, exits):
    env = dict.fromkeys(("COMMON", "TMPDIR"), str(node.disk / "common"))
    await node.runs("head -c 2M /dev/zero > output; head -c 99K /dev/zero > $TMPDIR/own", env=env)
    culprit = await node.runs(script, exits=exits, env=env)
    assert await node.disks.are_being_filled(MIB)
    fault = await node.fault()
    assert (fault.culprits, fault.harm) == ((culprit,), Harm.POSSIBLE)
    assert f"is full after job {culprit[0]} wrote" in fault.detail

    del node.replicas[1 if exits else 2 :]
    assert await node.fault() == fault, "its files are still there, and nobody else is blamed for them"


async def test_jobs_that_fill_it_together_are_all_named_before_it_is_full(node):
    culprits = [await node.runs("head -c 5200K /dev/zero > output") for _ in range(3)]
    fault = await node.fault()
    assert (sorted(fault.culprits), fault.harm) == (sorted(culprits), Harm.NONE)


async def test_a_job_that_takes_the_last_of_a_nearly_full_disk_is_only_a_suspect(node):
    (node.disk / "datasets").write_bytes(bytes(15 * MIB - 2**18))
    suspect = await node.runs(f"{FILL} > output", exits=True)
    fault = await node.fault()
    assert (fault.culprits, fault.suspects, fault.detail) == ((), (suspect,), f"the disk of {node.disk}/jobs is full")


async def test_a_job_that_only_tips_a_disk_under_the_limit_is_no_suspect(node):
    (node.disk / "datasets").write_bytes(bytes(15 * MIB - 2**18))
    await node.runs("head -c 300K /dev/zero > output")
    fault = await node.fault()
    assert (fault.culprits, fault.suspects) == ((), ())


async def test_a_job_is_not_blamed_for_what_its_owner_writes_beside_it(node):
    await node.runs("head -c 3M /dev/zero > output", workdir=str(node.disk / "common"))
    with (node.disk / "common/download").open("wb", buffering=0) as file:
        file.write(os.urandom(16 * MIB))
    fault = await node.fault()
    assert (fault.culprits, fault.suspects) == ((), ())
