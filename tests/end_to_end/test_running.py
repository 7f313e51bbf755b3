import json
import os
import sys

import pytest

from tests.harness import ACCOUNT, FOREVER, is_alive, moment, needs_root, wait_for

RENDEZVOUS = """
import os, socket, time
address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if os.environ["NODE_RANK"] == "0":
    with socket.create_server(address) as server:
        print("heard", server.accept()[0].recv(99).decode())
else:
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    link.send(f"{os.environ['ALLOT_REPLICA']} of {os.environ['ALLOT_REPLICAS']}".encode())
    print("sent")
"""


def test_a_gang_on_two_nodes_finds_itself(member):
    job = member.ended(member.submit([sys.executable, "-c", RENDEZVOUS], gpus=8, replicas=2))
    assert job["state"] == "succeeded"
    assert job["attempts"][0]["placement"] == [{"node": f"main-{n}", "gpus": list(range(8))} for n in (1, 2)]
    assert member.logs(job["id"]) == "[replica 0] heard 1 of 2\n[replica 1] sent\n"
    assert member.logs(job["id"], replica=1) == "sent\n"


def test_a_gang_stops_as_one_with_the_code_of_the_crash(member):
    job = member.ended(member.submit('[ "$ALLOT_REPLICA" = 1 ] && exit 7; sleep 3600', gpus=8, replicas=2))
    assert (job["state"], job["exit_code"]) == ("failed", 7)
    assert job["message"] == "Replica 1 exited with code 7 on main-2."


@pytest.mark.slow
def test_a_drain_waits_for_protection_and_leaves_no_process_behind(live, member):
    stubborn = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 3600' & (sleep 3600 & echo $!); echo $$; wait"
    job = member.submit(stubborn, gpus=8, min_runtime="3s", grace="1s")
    (attempt,) = member.running(job)["attempts"]
    pids = wait_for(lambda: len(found := member.logs(job, attempt=1).split()) == 3 and found)
    node = attempt["placement"][0]["node"]
    try:
        assert live.admin.post(f"/nodes/{node}/drain", {"reason": "new fans"})["state"] == "draining"
        wait_for(lambda: live.admin.node(node)["state"] == "drained")
        assert not any(is_alive(int(pid)) for pid in pids)

        drained, moved = member.running(job, attempt=2)["attempts"]
        assert drained["outcome"] == "drained"
        assert "new fans" in drained["stop_reason"]
        assert moment(drained["ended_at"]) >= moment(drained["protected_until"]) + 0.99
        assert moved["placement"][0]["node"] != node
    finally:
        live.admin.post(f"/nodes/{node}/resume")
        wait_for(lambda: live.admin.node(node)["state"] == "ready")


def test_a_job_has_a_clean_environment(member):
    member.running(member.submit(FOREVER, gpus=3))
    job = member.submit(["env", "-0"], gpus=2, env={"GREETING": "two\nlines; $(x)"}, grace="45s")
    member.ended(job)
    seen = dict(entry.split("=", 1) for entry in member.logs(job).strip("\0").split("\0"))
    assert seen.pop("ALLOT_CHECKPOINT_DIR").endswith(f"/{job}/checkpoint")
    assert seen.pop("ALLOT_HOSTFILE").endswith(f"/{job}/.allot-hostfile-1")
    assert seen.pop("PYTHONPATH") == seen.pop("ALLOT_PYTHON_HOOKS")
    assert seen.pop("MASTER_PORT") == seen.pop("PET_MASTER_PORT")
    assert float(seen.pop("ALLOT_CPUS")) > 0
    assert seen.pop("ALLOT_PROTECTED_UNTIL").isdecimal()
    assert {"HOME", "PATH", "LANG"} <= {name for name in ("HOME", "PATH", "LANG") if seen.pop(name)}
    assert seen == {
        "GREETING": "two\nlines; $(x)",
        "USER": ACCOUNT,
        "LOGNAME": ACCOUNT,
        "CUDA_VISIBLE_DEVICES": "3,4" if os.geteuid() else "0,1",
        "ALLOT_GPU_UUIDS": "3,4",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "ALLOT_JOB_ID": job,
        "ALLOT_ATTEMPT": "1",
        "ALLOT_REPLICA": "0",
        "ALLOT_REPLICAS": "1",
        "ALLOT_HOSTS": "127.0.0.1",
        "ALLOT_STOP_SIGNAL": "SIGTERM",
        "MASTER_ADDR": "127.0.0.1",
        "NODE_RANK": "0",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_NODE_RANK": "0",
        "PET_NNODES": "1",
        "PET_NPROC_PER_NODE": "2",
        "PYTHONUNBUFFERED": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "45",
    }


def test_a_job_without_gpus_sees_none(member):
    job = member.submit('echo "[${CUDA_VISIBLE_DEVICES-unset}]"', gpus=0)
    member.ended(job)
    assert member.logs(job) == "[]\n"


def test_a_job_runs_as_its_owners_account_and_no_more(live):
    needs_root()
    guest = live.new_user(live.new_budget(), account="nobody")
    job = guest.submit(
        f'id -un > /dev/stdout; id -Gn; touch "$ALLOT_CHECKPOINT_DIR/ok" && cat {live.data}/launcher.json'
    )
    assert guest.ended(job)["exit_code"] == 1
    account, groups, denied = guest.logs(job).splitlines()
    assert (account, "root" in groups.split()) == ("nobody", False)
    assert denied.endswith("launcher.json: Permission denied")
    assert "Permission denied" in guest.ended(guest.submit(["ls"], workdir=str(live.data / "logs")))["message"]


def test_a_job_reaches_neither_the_agents_credentials_nor_anothers_files(live, member):
    needs_root()
    theirs = member.submit('echo private > "$ALLOT_CHECKPOINT_DIR/file"; echo $ALLOT_CHECKPOINT_DIR $$; sleep 3600')
    checkpoints, pid = member.printed(theirs, "\n").split()
    agent = live.data / "agents/main-1"
    places = [f"{checkpoints}/file", agent / "agent.json", agent / f"replicas/{theirs}-1-0/launch.json"]
    places += [f"/proc/{process}/environ" for process in (pid, live.child("agent-main-1").pid, "$PPID")]
    guest = live.new_user(live.new_budget(), account="nobody")
    job = guest.ended(guest.submit(f"cat {' '.join(map(str, places))}"))["id"]
    assert guest.logs(job).count("Permission denied") == len(places)


@pytest.mark.parametrize(
    ("spec", "exit_code", "message"),
    [
        ({"command": ["no-such-program"]}, 127, "the program 'no-such-program' was not found"),
        ({"command": ["/etc/passwd"]}, 126, "the program '/etc/passwd' cannot be run (Permission denied)"),
        ({"command": ["true"], "workdir": "/no/such"}, 126, "cannot enter the folder '/no/such'"),
    ],
)
def test_a_job_that_cannot_start_fails_once_and_says_why(member, spec, exit_code, message):
    job = member.ended(member.submit(**spec, retries=3))
    assert (job["state"], job["exit_code"], len(job["attempts"])) == ("failed", exit_code, 1)
    assert f"could not start on main-1: {message}" in job["message"]


def test_an_account_that_the_node_lacks_fails_the_job(live):
    stranger = live.new_user(live.new_budget(), account="no-such-account")
    assert "there is no Unix account 'no-such-account'" in stranger.ended(stranger.submit(["true"]))["message"]


def test_memory_is_limited(member):
    needs_root()
    job = member.ended(member.submit([sys.executable, "-c", "b'x' * (500 << 20)"], memory="64M"))
    assert job["exit_code"] == 137
    assert "it ran out of memory at 64 MiB" in job["message"]


def test_a_timeout_ends_a_protected_job(member):
    job = member.ended(member.submit(FOREVER, timeout="500ms"))
    assert (job["state"], job["attempts"][0]["outcome"]) == ("failed", "timed_out")


def test_a_log_over_the_limit_is_cut_with_a_mark_and_keeps_its_end(member):
    job = member.submit("echo first; yes | head -c 20000000; echo last")
    member.ended(job)
    log = member.printed(job, "last")
    assert len(log) <= 4 * 2**20
    assert log.startswith("first\n")
    assert "bytes were left out.]" in log


def test_text_is_kept_exactly(member):
    argument = '<b>\'; DROP TABLE jobs; -- "é" 数据 $HOME `x` \\n'
    job = member.submit(["printf", "%s", argument], name=argument)
    assert member.ended(job)["name"] == member.logs(job) == argument
    assert json.loads(member.output("jobs", "--json"))["items"][0]["command"][2] == argument
