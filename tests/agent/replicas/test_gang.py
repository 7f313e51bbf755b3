"""What a replica is given for its launcher. `tests/researchers/test_launchers.py` tries it with the real ones."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from allot_agent.replicas.gang import rendezvous
from allot_protocol.runtime.launchers import is_launcher_variable
from allot_protocol.wire.messages import Launch
from tests.harness import needs_root


def given(folder, hosts=("127.0.0.1", "127.0.0.1"), replica=0, gpus=2, **fields):
    fields = {"command": ["python"], "grace_ms": 1500, "hosts": [*hosts] if hosts[1:] else [], **fields}
    launch = Launch.model_construct(replicas=len(hosts), gpus=[*range(gpus)], master_address=hosts[0], **fields)
    return rendezvous(launch, 1, replica, 1234, folder)


def python_prints(folder, script, after=(), **env):
    variables, files = given(folder)
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    env = variables | env | {"PYTHONPATH": os.pathsep.join([variables["PYTHONPATH"], *map(str, after)])}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


def test_a_gang_reads_its_hosts_from_a_variable_and_a_file(member):
    job = member.submit('echo "$RANK of $WORLD_SIZE on $ALLOT_HOSTS"; cat "$ALLOT_HOSTFILE"', gpus=8, replicas=2)
    assert member.ended(job)["state"] == "succeeded"
    assert member.logs(job, replica=1) == "1 of 2 on 127.0.0.1,127.0.0.1\n127.0.0.1 slots=16\n"


def test_a_list_too_long_for_a_variable_is_only_in_the_file(tmp_path):
    hosts = [f"127.100.{100 + index // 100}.{100 + index % 100}" for index in range(10_000)]
    variables, files = given(tmp_path, hosts, gpus=0)
    assert max(map(len, variables.values())) < 2**16
    assert files[variables["ALLOT_HOSTFILE"]].splitlines() == [f"{host} slots=1" for host in hosts]


@pytest.mark.parametrize(
    ("case", "ranks"),
    [
        ({"hosts": ["127.0.0.1"], "gpus": 1}, set()),
        ({"gpus": 0}, {"RANK"}),
        ({"gpus": 1}, {"RANK", "LOCAL_RANK"}),
        ({"gpus": 8}, {"RANK"}),
        ({"gpus": 1, "command": ["allot", "ensemble", "replica", "{}"]}, set()),
    ],
)
def test_ranks_are_set_only_where_they_mislead_nothing(tmp_path, case, ranks):
    assert {"RANK", "LOCAL_RANK"} & set(given(tmp_path, **case).variables) == ranks


def test_another_job_inherits_no_place_in_this_one_but_keeps_its_tuning(tmp_path):
    variables = given(tmp_path, ["127.0.0.1", "127.0.0.2"], gpus=1, stop_signal="SIGUSR1").variables
    assert [name for name in variables if not is_launcher_variable(name)] == ["PYTHONPATH"]
    assert not any(map(is_launcher_variable, ["NCCL_DEBUG", "OMPI_MCA_btl", "JAX_PLATFORMS", "OMP_NUM_THREADS"]))


def test_torchrun_waits_for_no_less_than_the_grace(tmp_path):
    assert given(tmp_path, grace_ms=1500).variables["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "2"


def test_the_hooks_hide_no_other_sitecustomize_and_run_once(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); mark = 1")
    python_prints(tmp_path / "sender", "pass")
    script = "import sys, sitecustomize; print(sitecustomize.mark, repr(sys.meta_path).count('sitecustomize._Finder'))"
    assert python_prints(tmp_path / "job", script, [tmp_path / "sender/.allot-hooks", tmp_path]) == "theirs\n1 1\n"


def test_a_library_that_is_not_as_the_hooks_expect_is_still_imported(tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax/distributed.py").write_text("mark = 1")
    script = "import sys; sys.stderr = sys.stdout; import jax.distributed; print(jax.distributed.mark)"
    notice, mark = python_prints(tmp_path / "job", script, [tmp_path], PET_NNODES="1").splitlines()
    assert ("jax.distributed" in notice, mark) == (True, "1")
    with pytest.raises(AssertionError, match=r"jax\.distributed"):
        python_prints(tmp_path / "job", "import jax.distributed", [tmp_path])


@pytest.mark.parametrize(
    ("own", "peer", "interface"),
    [("127.0.1.1", "192.0.2.2", "lab"), ("127.0.1.1", "2001:db8::2", "lab"), ("192.0.2.1", "192.0.2.2", "None")],
)
def test_gloo_is_told_its_interface_where_the_hosts_name_is_loopback(tmp_path, own, peer, interface):
    needs_root()
    (tmp_path / "hosts").write_text(f"{own} gpu01\n{peer} gpu02\n")
    network = "ip link add lab type veth peer name far; ip link set far up; ip link set lab up; ip link set lo up"
    addresses = "ip address add 192.0.2.1/24 dev lab; ip address add 2001:db8::1/64 dev lab nodad"
    host = f'mount --bind {tmp_path}/hosts /etc/hosts; hostname gpu01; {network}; {addresses}; exec "$@"'
    asking = "from allot_agent.replicas.interfaces import *; print(gloo_interface(['gpu01', 'gpu02'], 0))"
    command = ["unshare", "-mnu", "sh", "-ec", host, "sh", sys.executable, "-c", asking]
    assert subprocess.check_output(command, text=True) == f"{interface}\n"
