"""Steps on nodes that differ, and steps whose disks, links, daemons and epilogs fail."""

import contextlib
import os
import random
import select
import signal
import socket
import threading
from pathlib import Path

import pytest

from allot.cli.slurm.allocation.exports import environment_fields
from allot.cli.slurm.steps import connection
from allot.errors import UnreachableError
from allot_agent.steps.daemon.epilogs import EPILOG_SECONDS, Epilogs
from allot_agent.supervisor.linux import processes
from allot_protocol.slurm import step_sockets
from allot_protocol.slurm.nested_jobs import NODE_VARIABLES
from allot_protocol.wire import steps as wire
from tests.harness import is_alive
from tests.slurm.step_servers import running_job

INTERFACES = [{"GLOO_SOCKET_IFNAME": name, NODE_VARIABLES: f"GLOO_SOCKET_IFNAME={name}"} for name in ("eth0", "ens5")]


class Relay:
    """Lies between the two nodes. While `breaks`, it drops each connection in the midst of its bytes."""

    def __init__(self):
        self.listener, self.breaks, self.connections = socket.create_server(("127.0.0.1", 0)), False, 0

    def to(self, lead):
        threading.Thread(target=self._serve, args=[lead], daemon=True).start()
        return self.listener.getsockname()

    def _serve(self, lead):
        chance = random.Random(3)
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                with near, contextlib.suppress(OSError), socket.create_connection(lead) as far:
                    self.connections, left = self.connections + 1, chance.randrange(2_000_000, 4_000_000)
                    while left > 0 and (data := (source := select.select([near, far], [], [])[0][0]).recv(2**16)):
                        (far if source is near else near).sendall(data)
                        left -= len(data) * self.breaks


@pytest.fixture(scope="module")
def relay():
    with (relay := Relay()).listener:
        yield relay
        relay.listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def job(tmp_path_factory, relay):
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as agent:
            agent.setenv("https_proxy", "http://proxy.invalid")
            agent.setenv("http_proxy", "http://agent:password@proxy.invalid")
            agent.setenv("SSL_CERT_FILE", "/authority.pem")
            folder = tmp_path_factory.mktemp("job")
            running = stack.enter_context(running_job(folder, route=relay.to, node_variables=INTERFACES))
        yield running


def test_each_node_keeps_its_own_variables_unless_the_user_has_changed_them(job):
    shows = "sh -c 'echo $GLOO_SOCKET_IFNAME $CUDA_DEVICE_ORDER $SLURM_JOB_GPUS'"
    for options in ("", "--export=NONE", "--export=ALL,A=1"):
        assert job.lines(f"srun {options} {shows}") == ["ens5 PCI_BUS_ID 6,7", "eth0 PCI_BUS_ID 0,1"]
    changed = "GLOO_SOCKET_IFNAME=ib0 CUDA_DEVICE_ORDER=FASTEST_FIRST"
    assert job.lines(f"{changed} srun {shows}") == ["ib0 FASTEST_FIRST 0,1", "ib0 FASTEST_FIRST 6,7"]
    assert "GLOO" not in str(environment_fields(None, job.env))


def test_a_requeued_job_keeps_the_output_of_its_steps(job):
    writes = "srun -N1 {} -o kept%t -e kept sh -c 'echo $0; echo $0 >&2'"
    again = f"{writes.format('')} 1; export SLURM_RESTART_COUNT=1; {writes.format('')} 2; cat kept0 kept"
    assert job.lines(f"{again}; {writes.format('--open-mode=truncate')} 3; cat kept0 kept") == list("112233")


@pytest.mark.parametrize("options", ["-l -o full%t", "-u -o full%t", "-o full0"])
def test_a_full_disk_fails_the_step(job, options):
    result = job.run(f"ln -sf /dev/full full0; srun -N1 {options} echo lost")
    assert result.returncode
    assert "No space left on device" in result.stderr


def test_a_link_that_keeps_breaking_loses_and_repeats_nothing(job, relay):
    (job.folder / "in").write_bytes(data := random.Random(4).randbytes(8_000_000))
    relay.breaks, before = True, relay.connections
    try:
        job.lines("srun -n1 -N1 -r1 cat < in > out")
    finally:
        relay.breaks = False
    assert (job.folder / "out").read_bytes() == data
    assert relay.connections - before >= 3


def test_the_first_tunnel_waits_out_an_outage(job, monkeypatch):
    failures = [UnreachableError("The site answered 502.")]

    def dial(*_):
        if failures:
            raise failures.pop()
        return step_sockets.connect(job.env[step_sockets.SOCKET])

    monkeypatch.setattr(connection, "_TunnelStream", dial)
    with contextlib.closing(connection.through_a_tunnel(None, "7", "laptop")) as opened:
        opened.send(wire.StartStep(name="true", shape=wire.Shape(ntasks=1), programs=[wire.Program([b"true"])]))
        assert isinstance(opened.receive(60), wire.Started)
        while not isinstance(message := opened.receive(60), wire.StepEnded | None):
            pass
        assert message == wire.StepEnded(0)
        opened.send(wire.Abandon("laptop"))


def test_the_server_has_the_agents_way_to_the_site_but_not_its_password(job):
    job.lines("srun true")
    variables = processes.environment(job.handles[0].pid)
    assert {b"https_proxy=http://proxy.invalid", b"SSL_CERT_FILE=/authority.pem"}.issubset(variables)
    assert b"password" not in b"".join(variables)


def test_a_killed_daemons_tasks_are_gone_before_its_step_ends(job):
    with job.start("exec srun -N1 -r1 sh -c 'setsid sleep 600 & echo $PPID $$ $!; wait'") as srun:
        daemon, *tasks = map(int, srun.stdout.readline().split())
        ours = (job.handles[1].pid, int(processes.stat(daemon)[1][1]), daemon)
        names = [Path(f"/proc/{pid}/comm").read_text() for pid in ours]
        os.kill(daemon, signal.SIGKILL)
    assert srun.returncode == 137
    assert not any(map(is_alive, tasks))
    assert names == ["allot-steps\n", "allot-steps\n", "allot-stepd\n"]


def test_an_epilog_holds_up_no_other_task_and_ignores_no_signal(job):
    epilog = "grep SigIgn /proc/$$/status > ignored; touch begun; until [ -e seen ]; do sleep 0.02; done"
    (job.folder / "after").write_text(f"#!/bin/sh\n{epilog}")
    task = "[ $SLURM_PROCID = 0 ] || { until [ -e begun ]; do sleep 0.02; done; head -c 1M /dev/zero; touch seen; }"
    result = job.run(f"chmod +x after; srun -N1 -n2 --task-epilog ./after sh -c '{task}' | wc -c")
    assert (result.stdout, result.stderr) == (f"{2**20}\n", "")
    assert int((job.folder / "ignored").read_text().split()[1], 16) % 2**31 == 0


def test_an_epilog_is_killed_when_its_time_is_up(tmp_path):
    (program := tmp_path / "after").write_text("#!/bin/sh\nexec sleep 600")
    program.chmod(0o700)
    (epilogs := Epilogs(bytes(program), (complaints := []).append)).start({"PATH": os.defpath}, 0)
    (pid,) = epilogs.running
    epilogs.kill_the_late(EPILOG_SECONDS - 1)
    assert not complaints
    epilogs.kill_the_late(EPILOG_SECONDS)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
    assert "--task-epilog was killed" in complaints[0]
