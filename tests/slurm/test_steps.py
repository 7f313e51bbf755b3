"""Steps in a job of two nodes, with real step servers and no site. `cases/` has what real Slurm can answer."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading

import pytest

from allot.cli.slurm.steps.connection import Connection, ConnectionLostError
from allot_agent.steps.server.links import Join, Numbered, Packet
from allot_ensemble.api.links import Address, ClientSocket, Network
from allot_protocol.slurm import step_sockets
from allot_protocol.wire import steps as wire
from allot_protocol.wire.step_frames import framed
from tests.harness import is_alive, needs_root, unavailable, wait_for
from tests.slurm.step_servers import running_job
from tests.terminals import Terminal

COUNTS_SIGNALS = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGUSR1, signal.SIGTERM, signal.SIGUSR2})
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
    print(number.name, flush=True)
print("left over", *signal.sigpending(), flush=True)
"""
WORLD = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    int rank, size, sum, near;
    MPI_Comm node;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD); /* No rank leaves while another is still in MPI_Init. */
    if (count > 1 && rank == 1) words[1][0] == 'a' ? MPI_Abort(MPI_COMM_WORLD, 7) : exit(5);
    if (count > 1) for (;;) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &sum, MPI_STATUS_IGNORE);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &near);
    printf("%d of %d, sum %d, %d here\n", rank, size, sum, near);
    return MPI_Finalize();
}
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with running_job(tmp_path_factory.mktemp("job")) as running:
        yield running


def read_lines(process, count):
    return sorted(process.stdout.readline().decode().strip() for _ in range(count))


def test_any_bytes_pass_unchanged_in_streams_arguments_and_variables(job):
    (job.folder / "in").write_bytes(data := random.Random(1).randbytes(3_000_000))
    job.lines("srun -n1 -N1 -r1 sh -c 'tee /dev/stderr' < in > out 2> err; srun -n3 -o copy%t cat < in")
    assert {(job.folder / name).read_bytes() for name in ("out", "err", "copy0", "copy1", "copy2")} == {data}
    script = r"""X=$'\xff\n' srun -N1 sh -c 'printf %s%s "$X" "$0"' $'\xfe ;$(id)' | od -An -tx1"""
    assert job.lines(script) == [" ff 0a fe 20 3b 24 28 69 64 29"]


def test_lines_of_different_tasks_do_not_mix(job):
    writes = "for i in $(seq 200); do printf %0500d $SLURM_PROCID; echo $SLURM_PROCID; done"
    assert job.lines(f"srun -n4 -l sh -c '{writes}'") == [f"{n}: {n:0500}{n}" for n in range(4) for _ in range(200)]


def test_a_task_waits_while_nobody_reads_its_output(job):
    with job.start("exec srun -N1 -r1 sh -c 'head -c 20M /dev/zero; touch written'") as srun:
        assert srun.stdout.read(1)
        assert job.lines("srun --overlap echo others go on") == ["others go on"] * 2
        assert not (job.folder / "written").exists()
        assert len(srun.stdout.read()) == 20 * 2**20 - 1
    assert srun.returncode == 0


def test_tasks_and_all_they_started_die_with_their_srun_or_their_step(job):
    with job.start("exec srun sh -c 'setsid sleep 600 & echo $!; echo $$; wait'") as srun:
        pids = [int(line) for line in read_lines(srun, 4)]
        srun.kill()
    pids += map(int, job.lines("srun sh -c 'setsid sleep 600 > /dev/null 2>&1 & echo $!'"))
    wait_for(lambda: not any(map(is_alive, pids)), "the tasks' end")
    assert job.run("srun yes | head -1").stdout == "y\n"


def test_immediate_needs_no_seconds(job):
    assert job.lines("srun -I -N1 -n1 echo begun") == ["begun"]


def test_the_first_node_does_not_end_a_job_before_the_site_hears_that_another_was_stopped(tmp_path):
    with (
        running_job(tmp_path) as job,
        job.start("srun -N1 -n1 -r1 sh -c 'echo ready; exec sleep 3600'; true") as script,
    ):
        first, second = job.handles
        assert read_lines(script, 1) == ["ready"]
        second.stop(signal.SIGTERM)
        assert script.wait() == 0
        (closing := threading.Thread(target=first.close)).start()
        try:
            assert "already completing" in job.run("srun true").stderr
            assert closing.is_alive()
        finally:
            first.stop(signal.SIGTERM)
            closing.join()


def test_each_task_gets_a_warning_and_the_stop_once_and_keeps_its_grace(tmp_path):
    (tmp_path / "count.py").write_text(COUNTS_SIGNALS)
    with running_job(tmp_path) as job, job.start(f"exec srun -K sh -c '{sys.executable} -S count.py; true'") as srun:
        assert read_lines(srun, 2) == ["ready"] * 2
        for handle in job.handles:  # The wrapping shell dies of this, and the program goes on.
            handle.stop(signal.SIGTERM, "PREEMPTION")
        srun.terminate()
        assert read_lines(srun, 2) == ["SIGTERM"] * 2
        for handle in job.handles:
            handle.signal(signal.SIGUSR1)
        srun.send_signal(signal.SIGUSR1)
        assert read_lines(srun, 2) == ["SIGUSR1"] * 2
        assert "already completing" in job.run("srun --overlap true").stderr
        srun.send_signal(signal.SIGUSR2)
        output, errors = srun.communicate()
        assert (output, srun.returncode) == (b"left over\n" * 2, 143)
        assert b"*** STEP 7.0 ON 127.0.0.1 CANCELLED AT" in errors
        assert b"DUE TO PREEMPTION ***" in errors
        assert job.handles[1].wait() == 0


def test_a_terminal_has_its_size_and_gets_ctrl_c(job):
    with Terminal(["srun", "-N1", "-r1", "--pty", "bash", "--norc"], job.env, job.folder) as terminal:
        terminal.types("stty size; echo on $SLURMD_NODENAME")
        terminal.shows("30 100\r\non 127.0.0.2")
        terminal.resize(40, 120)
        terminal.types("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.02; done; sh -c 'echo be$0; exec cat' gun")
        terminal.shows("begun")
        terminal.types("\x03", end="")
        terminal.shows("^C")
        terminal.types("exit 4")
        assert terminal.exit_code() == 4


def test_prologs_limits_and_bindings_reach_the_tasks(job):
    (job.folder / "before").write_text("#!/bin/sh\necho export A=$SLURM_PROCID; echo unset HOME; echo print hello")
    (job.folder / "after").write_text("#!/bin/sh\ntouch after$SLURM_PROCID")
    shows = "sh -c 'echo $A ${HOME-gone} $(ulimit -n) $(umask) $CUDA_VISIBLE_DEVICES'"
    options = "-N1 -n2 --task-prolog ./before --task-epilog ./after --gpu-bind=map_gpu:1,0"
    script = f"chmod +x before after; ulimit -Sn 99; umask 27; srun {options} {shows}; ls after?"
    assert job.lines(script) == ["0 gone 99 0027 1", "1 gone 99 0027 0", "after0", "after1", "hello", "hello"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-i 2 true", "--input names task 2, and the last is 1"),
        ("-o /dev/null/%t true", "launch failed on 127.0.0."),
        ("--gpu-bind=map_gpu:-1 true", "write none, closest"),
        ("--multi-prog <(echo 3-1 true)", "Line 1 of configuration file"),
        ("-n1 true : -n1 true", "heterogeneous"),
    ],
)
def test_a_bad_step_fails_with_the_cause(job, options, message):
    result = job.run(f"srun {options}")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_connection_that_keeps_breaking_loses_and_repeats_nothing(job):
    chance, dialled = random.Random(2), []

    class Breaking:
        def __init__(self):
            self._socket, self._left = step_sockets.connect(job.env[step_sockets.SOCKET]), chance.randrange(300_000)
            self.sendall = self._socket.sendall
            dialled.append(self)

        def recv(self, size):
            self._left -= len(data := self._socket.recv(min(size, self._left)) if self._left else b"")
            return data

        def close(self):
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()

    pieces, output = [random.Random(n).randbytes(30_000) for n in range(100)], b""
    with contextlib.closing(Connection(Breaking(), Breaking, "laptop")) as connection:
        connection.send(
            wire.StartStep(name="cat", shape=wire.Shape(ntasks=1), programs=[wire.Program([b"cat"])], input=0)
        )
        assert isinstance(connection.receive(60), wire.Started)
        for piece in (*pieces, b""):
            connection.send(wire.Input(piece))
        while not isinstance(message := connection.receive(60), wire.StepEnded | None):
            if isinstance(message, wire.Output):
                output += message.data
                connection.send(wire.OutputTaken(0, len(message.data) + wire.MESSAGE_COST))
    assert (message, output) == (wire.StepEnded(0), b"".join(pieces))
    assert len(dialled) > 10


def test_another_user_gets_no_answer(job):
    needs_root()
    with socket.socket(socket.AF_UNIX) as stranger:
        os.seteuid(65534)
        try:
            stranger.connect(f"\0{job.env[step_sockets.SOCKET]}")
        finally:
            os.seteuid(0)
        (connection := Connection(stranger)).send(wire.Hold())
        with pytest.raises(ConnectionLostError):
            connection.receive(60)


def test_a_node_with_another_key_is_not_heard(job):
    network = Network("steps 1 another job's")
    (stranger := ClientSocket(network, Address(*job.lead), Packet)).send(Join(1, 99, 0))
    stranger.send(Numbered(0, framed(wire.Stopping(""))))
    try:
        assert job.lines("srun echo heard") == job.lines("srun echo heard") == ["heard"] * 2
    finally:
        network.close(at_once=True)


@pytest.fixture(scope="module", params=["openmpi", "mpich"])
def mpi(request, job):
    """Builds the program `world`, and returns the library's mpirun with what keeps it on the loopback."""
    if not shutil.which(compiler := f"mpicc.{request.param}"):
        unavailable(f"{compiler} is not installed")
    subprocess.run([compiler, "-xc", "-", "-o", job.folder / "world"], input=WORLD, text=True, check=True)
    job.env |= {"OMPI_MCA_btl": "self,tcp", "UCX_TLS": "self,sm", "SLURM_CONF": os.devnull}
    job.env |= dict.fromkeys(("OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include"), "lo")
    is_hydra = request.param == "mpich"
    return f"mpirun.{request.param} {'-localhost 127.0.0.1 -launcher slurm' if is_hydra else '--allow-run-as-root'}"


@pytest.mark.parametrize("launcher", ["srun -n4", "srun -n4 --mpi=pmi2 -m cyclic", "mpirun"])
def test_mpi_forms_one_world_across_the_nodes(job, mpi, launcher):
    ranks = job.lines(f"{launcher.replace('mpirun', mpi)} ./world")
    assert ranks == [f"{rank} of 4, sum 6, 2 here" for rank in range(4)]


def test_a_failed_rank_ends_its_world(job, mpi):
    assert job.lines("srun ./world abort; echo $?; srun ./world exit; echo $?") == ["5", "7"]
