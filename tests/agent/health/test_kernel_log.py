"""Xids in the kernel's log, in the forms that drivers write them."""

import json

import pytest

from allot_agent.health import kernel_log
from allot_agent.health.history import HealthFile
from allot_agent.health.kernel_log import KernelLog, with_logged
from allot_agent.health.monitor import Monitor
from allot_agent.replicas.launch_record import Host
from allot_agent.supervisor import files
from allot_core.model.faults import Cure, GpuState

RECORDS = """\
4,10,100,-;NVRM: Xid (PCI:0000:3b:00): 48, pid=71, name=python, An uncorrectable double bit error
6,11,101,-;mlx5_core 0000:5a:00.0: Link up
 SUBSYSTEM=pci
4,12,102,-,caller=T7;NVRM: Xid (PCI:0000:3b:00): 145, RLW_CTRL Nonfatal XC0 i0 Link 00 (0x00000003)
4,13,103,-;NVRM: Xid (PCI:0000:3b:00): 149, NETIR  Fatal   XC0 i0 Link -1 (0x000fe406)
4,14,104,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 94, pid=80, name=python, Contained
4,15,105,-;NVRM: Xid (PCI:0018:01:00): 79, GPU has fallen off the bus.
12,16,106,-;NVRM: Xid (PCI:0000:3b:00): 62, written by a program
4,17,107,-;python[9]: segfault in NVRM: Xid (PCI:0000:3b:00): 64, the name of a library
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_log, "PATH", tmp_path / "kmsg")
    kernel_log.PATH.write_text(RECORDS)
    return kernel_log.PATH


@pytest.mark.parametrize(
    ("read_up_to", "instance", "xids"),
    [(-1, None, [48, 145, 149, 94]), (10, 5, [145, 149, 94]), (10, 6, [145, 149])],
)
def test_each_gpu_and_instance_gets_its_own_from_where_the_last_agent_left_off(path, read_up_to, instance, xids):
    log = KernelLog(read_up_to)
    state = with_logged(GpuState(pci_address="0000:3b:00", gpu_instance=instance), log.new_xids())
    assert (state.xids, state.fatal_xids, log.read_up_to, log.new_xids()) == (xids, [149], 15, [])


def test_a_new_agent_sees_only_what_comes_after_it(path):
    assert (log := KernelLog(None)).new_xids() == []
    with path.open("a") as file:
        file.write("4,18,108,-;NVRM: Xid (0000:01:00): 31, Ch 0000000b\n")
    assert log.new_xids() == [("0000:01:00", None, 31, False)]


def test_a_reset_cures_what_was_logged_during_it_and_an_upgrade_forgets_what_was_ignored(path, tmp_path):
    stored = {"version": 1, "boot": files.boot_id(), "gpus": {"GPU-0": {"xids": [13, 79, 109]}}}
    (tmp_path / "health.json").write_text(json.dumps(stored))
    monitor = Monitor(Host("", [], False, tmp_path), tmp_path, None, set, None, None)
    with path.open("a") as file:
        file.write("4,18,108,-;NVRM: Xid (PCI:0000:3b:00): 119, Timeout\n")
    monitor.cure(Cure.RESET)
    stored = json.loads((tmp_path / "health.json").read_text())
    assert (stored["version"], stored["kernel_log_read_up_to"]) == (2, 18)
    assert stored["gpus"]["GPU-0"]["xids"] == [79]
    old = {"version": 1, "gpus": {"GPU-0": {"xids": [13, 48, 109]}}}
    assert HealthFile.model_validate(old).gpus["GPU-0"].xids == [48]
