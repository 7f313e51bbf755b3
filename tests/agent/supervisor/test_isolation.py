"""A job can open only its own GPUs."""

import os
import subprocess
import sys

from allot_agent.devices import device_numbers
from allot_agent.supervisor.linux.cgroup import Cgroup, vacate
from tests.harness import needs_root, unique

# No driver stands behind a virtual GPU, so one that may be opened is found to be no device.
OPENABLE = """
import errno, os

def may_open(number):
    try:
        os.open(f"/dev/allot-virtual/gpu{number}", os.O_RDWR)
    except OSError as error:
        return {errno.ENXIO: True, errno.EPERM: False}[error.errno]

print(*filter(may_open, range(8)), sep=",", flush=True)
"""


def test_a_job_and_a_command_beside_it_can_open_only_its_gpus(member):
    needs_root()
    script = f"{OPENABLE}\nprint(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); __import__('signal').pause()"
    first, second = (member.running(member.submit([sys.executable, "-c", script], gpus=n)) for n in (3, 2))
    for job, visible in ((first, "0,1,2"), (second, "0,1")):
        own = ",".join(map(str, job["attempts"][0]["placement"][0]["gpus"]))
        assert member.printed(job["id"], f"\n{visible}\n") == f"{own}\n{visible}\n"
    assert member.output("exec", second["id"], "--", sys.executable, "-c", OPENABLE) == f"{own}\n"
    assert member.logs(member.ended(member.submit([sys.executable, "-c", OPENABLE], gpus=0))["id"]) == "\n"


def test_under_cgroups_v2_a_bpf_program_does_the_same(tmp_path):
    needs_root()
    device_numbers.make_virtual(8)
    subprocess.run(["mount", "-t", "cgroup2", "none", tmp_path], check=True)
    cgroup = Cgroup(unique("allot-test-"), str(tmp_path))
    try:
        # /dev/null has the minor number 3, and /dev/zero the major number 1.
        cgroup.deny_devices([(60, 0), (60, 3), (60, 7), (1, 6), (61, 1)])
        script = f"{OPENABLE}\nopen('/dev/null'), open('/dev/zero')"
        assert subprocess.check_output([sys.executable, "-c", script], preexec_fn=cgroup.enter) == b"1,2,4,5,6\n"
    finally:
        cgroup.remove()
        subprocess.run(["rmdir", "--ignore-fail-on-non-empty", tmp_path / "allot"], check=False)
        subprocess.run(["umount", tmp_path], check=True)


def test_the_root_of_a_containers_cgroups_is_emptied(tmp_path):
    needs_root()
    subprocess.run(["mount", "-t", "cgroup2", "none", tmp_path], check=True)
    (root := tmp_path / unique(f"allot-test-{os.getpid()}-")).mkdir()
    try:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
            (root / "cgroup.procs").write_text(str(process.pid))
            vacate(str(root), "agent")
            assert [(each / "cgroup.procs").read_text() for each in (root, root / "agent")] == ["", f"{process.pid}\n"]
    finally:
        subprocess.run(["rmdir", root / "agent", root], check=False)
        subprocess.run(["umount", tmp_path], check=True)
