"""A host as labs have them: systemd, logind and cgroups v2. Set UNDER_QEMU=1, as root, with QEMU and debootstrap."""

import os

import pytest

from tests.deployment.virtual_machine import HOST, running_guest
from tests.harness import LiveSite, open_folder, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1500),
    pytest.mark.skipif(not os.environ.get("UNDER_QEMU"), reason="opt-in: set UNDER_QEMU=1"),
]

COUNTING = """
trap 'echo $((n)) > $ALLOT_CHECKPOINT_DIR/n; echo saved; exit 0' TERM
n=$(cat $ALLOT_CHECKPOINT_DIR/n 2> /dev/null); echo from $((n)); echo held > /dev/shm/held
while :; do n=$((n + 1)); sleep 1 & wait; done
"""


@pytest.fixture(scope="module")
def site():
    with open_folder() as folder, running_guest(folder) as guest:
        site = LiveSite(folder, {"health": {"timeout": "2m"}}, virtual=None)
        site.arguments += ["--tls-name", HOST]
        try:
            token = site.start().admin.post("/users/admin/tokens", {"scope": "join"})["token"]
            said = guest.run(f"ALLOT_TOKEN={token} python3 -m allot join https://{HOST}:{site.port} --virtual 4")
            assert said == "guest has joined main."
            site.admin.node_in("guest", "ready")
            site.guest, site.user = guest, site.new_user(site.new_budget(), account="researcher")
            yield site
        finally:
            site.close()


def test_limits_and_isolation_hold_in_a_delegated_group_and_none_is_made_at_the_root(site):
    node = site.admin.node("guest")
    assert (node["why_not_isolated"], node["missing_limits"]) == (None, [])
    script = (
        "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); dirname $PWD; cat cpu.max memory.max; ulimit -n; ulimit -l"
    )
    script += "; cat /dev/allot-virtual/gpu[0-3] 2>&1 | grep -c 'not permitted'; tail /dev/zero"
    job = site.user.ended(site.user.submit(script, gpus=1, cpus=1, memory="64M"))
    unit = "/sys/fs/cgroup/system.slice/allot-jobs.service"
    assert site.user.logs(job["id"]).splitlines()[:6] == [unit, "100000 100000", str(2**26), "131072", "unlimited", "3"]
    assert "it ran out of memory at 64 MiB" in job["message"]
    assert site.guest.run("ls /sys/fs/cgroup | grep -c allot", check=False) == "0"


def test_a_job_outlives_a_restart_of_the_agent_and_a_logout_and_resumes_after_a_reboot(site):
    guest, user = site.guest, site.user
    user.printed(job := user.submit(COUNTING, gpus=2), "from 0")
    guest.run("rm /run/allot-agent.healthy; systemctl daemon-reload; systemctl restart allot-agent")
    guest.run("true", "researcher")
    wait_for(lambda: "researcher" not in guest.run("loginctl list-users"), "logind to forget the account", 120)
    wait_for(lambda: guest.run("ls /run/allot-agent.healthy", check=False), "the new agent", 120)
    assert user.output("exec", job, "--", "cat", "/dev/shm/held") == "held\n"
    assert len(user.job(job)["attempts"]) == 1

    before = guest.boot_id()
    guest.run("systemctl reboot", check=False)
    wait_for(lambda: guest.boot_id() not in ("", before), "the guest to come back", 400)
    wait_for(lambda: len(user.job(job)["attempts"]) == 2, "the job to run again", 300)
    assert user.logs(job, attempt=1) == "from 0\nsaved\n"
    assert int(wait_for(lambda: user.logs(job, attempt=2)).split()[-1]) > 0
    user.post(f"/jobs/{job}/cancel")
    user.ended(job)
