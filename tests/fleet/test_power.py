"""The site runs a stand-in for the power command of a host that has died."""

import signal

import pytest

from tests.fleet.conftest import has_returned
from tests.harness import wait_for


@pytest.mark.slow
def test_the_power_command_runs_once_at_the_site_also_across_a_change_of_scheduler(start_site, folder):
    noted = f'echo "$ALLOT_NODE $ALLOT_CLUSTER ${{ALLOT_DATABASE_URL-clean}}" >> {folder}/cycled'
    ladder = [
        {"name": "ipmi", "action": "power", "command": "echo no route to the BMC; exit 3"},
        {"name": "redfish", "action": "power", "command": noted},
    ]
    policy = {"unreachable_after": "3s", "lost_after": "4s", "repair_delay": "1s"}
    site = start_site({"policy": policy, "repair": {"ladder": ladder}}, virtual=None)
    site.add_nodes({"gpu1": ["--virtual", "1"]})
    site.agents["gpu1"].kill()
    site.agents["gpu1"].wait()
    wait_for((folder / "cycled").exists, "the power command")
    site.child("scheduler").send_signal(signal.SIGKILL)
    site.start_agent("gpu1", ["--virtual", "1"])
    has_returned(site.admin, "gpu1", 0)
    assert (folder / "cycled").read_text() == "gpu1 main clean\n"
    assert "The step ipmi failed (exited with 3: no route to the BMC)." in site.admin.history("gpu1")
