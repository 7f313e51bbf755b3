"""Each launcher forms one run over a gang, with the real libraries. `make test-examples` installs those."""

import os
import re
import secrets
import signal

import pytest

from tests.harness import ENDED, REPOSITORY, wait_for
from tests.programs import from_the_system

pytestmark = [pytest.mark.examples, pytest.mark.timeout(600)]

PROGRAMS = REPOSITORY / ".venv-examples" / "bin"

# Each rank adds its number, counted from 1, so the sum shows that they have all met.
REPORT = """
import os, sys, torch

def report(rank, size, total):
    os.write(1, f"rank {rank} of {size} sums {int(total)}\\n".encode())

def report_group():
    rank = torch.distributed.get_rank()
    torch.distributed.all_reduce(total := torch.tensor(rank + 1))
    report(rank, torch.distributed.get_world_size(), total)
    # Destroying the group can hang on a busy machine while Gloo's thread still holds the tensor.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""
PLAIN = """
from report import *
torch.distributed.init_process_group("gloo")
report_group()
"""
ACCELERATE = """
from report import *
import accelerate
state = accelerate.PartialState()
assert accelerate.Accelerator().num_processes == state.num_processes
print(f"{accelerate.Accelerator().mixed_precision} on {os.environ['CUDA_VISIBLE_DEVICES']}")
report_group()
"""
DEEPSPEED = """
from report import *
import deepspeed
assert sys.argv[1:] == [f"--local_rank={os.environ['LOCAL_RANK']}", "--name", "a $b"], sys.argv
os.write(1, f"sees {os.environ['CUDA_VISIBLE_DEVICES']}\\n".encode())
deepspeed.ops.__compatible_ops__.clear()  # It would compile one for two minutes.
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
report_group()
"""
LIGHTNING = """
from report import *
import lightning
from lightning.pytorch.utilities import rank_zero_only
rank_zero_only(print)("only once")

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        report(self.global_rank, self.trainer.world_size, self.all_gather(self.global_rank + 1).sum())
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

trainer = lightning.Trainer(accelerator="cpu", devices=2, max_steps=1, barebones=True)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 1)))
"""
FABRIC = """
from report import *
import lightning
lightning.Fabric(accelerator="cpu").launch()
report_group()
"""
JAX = """
import jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
print(f"rank {jax.process_index()} of {jax.process_count()} sums {process_allgather(jax.process_index() + 1).sum()}")
"""
MPI = """
import ctypes, os
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
world, whole, add = (getattr(mpi, f"ompi_mpi_{name}") for name in ("comm_world", "int", "op_sum"))
rank, size, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
mpi.MPI_Comm_size(world, ctypes.byref(size))
mpi.MPI_Allreduce(ctypes.byref(ctypes.c_int(rank.value + 1)), ctypes.byref(total), 1, whole, add, world)
assert "RANK" not in os.environ
place = f"replica {os.environ['ALLOT_REPLICA']} holds {rank.value}"
os.write(1, f"rank {rank.value} of {size.value} sums {total.value}\\n{place}\\n".encode())
mpi.MPI_Finalize()
"""
RAY = """
import os, ray
ray.init()
replica = ray.remote(num_gpus=2, num_cpus=0)(type("Place", (), {"get": lambda _: int(os.environ["ALLOT_REPLICA"])}))
actors = [replica.remote() for _ in ray.nodes()]
replicas = ray.get([actor.get.remote() for actor in actors])
for each in replicas:
    print(f"rank {each} of {len(ray.nodes())} sums {sum(replicas) + len(replicas)}")
"""
SAVING = """
import os, signal, sys, time
got = []
signal.signal(signal.Signals[os.environ["ALLOT_STOP_SIGNAL"]], lambda number, _: got.append(signal.Signals(number)))
print(f"training under {os.getppid()} now")
while not got:
    time.sleep(0.05)
time.sleep(float(sys.argv[-1]))
print("saved after", got[0].name)
"""
ONE_MACHINE = """
{distributed_type: MULTI_GPU, num_machines: 1, num_processes: 8, mixed_precision: bf16, gpu_ids: "1,0"}
"""


@pytest.fixture
def run(researcher, repository, folder):
    scripts = {"report": REPORT, "plain": PLAIN, "accelerated": ACCELERATE, "deep": DEEPSPEED, "lit": LIGHTNING}
    scripts |= {"fabric": FABRIC, "with_jax": JAX, "mpi": MPI, "with_ray": RAY, "saving": SAVING}
    files = {f"{name}.py": text for name, text in scripts.items()} | {"one.yaml": ONE_MACHINE}
    project = repository(
        files | {name: (REPOSITORY / "examples" / name).read_text() for name in ("mpirun.sh", "ray_cluster.py")}
    )
    researcher.env["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"

    def run(*command, gpus=2, replicas=2, flags=(), **env):
        flags = ["-d", "--snapshot", "--gpus", gpus, "--replicas", replicas, "--grace", "2m", *flags]
        flags += [f"--env={name}={value}" for name, value in env.items()]
        return researcher.output("run", *flags, "--", *command, cwd=project).strip()

    return run


def logs_at_the_end(person, job, state="succeeded"):
    wait_for(lambda: person.job(job)["state"] in ENDED, f"job {job} to end", 240)
    logs = "".join(person.logs(job, replica=index) for index in range(person.job(job)["replicas"]))
    assert person.job(job)["state"] == state, logs
    return logs


def assert_one_run(person, job, size):
    ranks = re.findall(r"rank (\d+) of (\d+) sums (\d+)", logs := logs_at_the_end(person, job))
    assert sorted(ranks) == [(str(rank), str(size), str(size * (size + 1) // 2)) for rank in range(size)], logs
    return logs


def test_torch_distributed_needs_no_launcher(researcher, run):
    assert_one_run(researcher, run("python", "plain.py"), 2)


@pytest.mark.parametrize(("gpus", "size"), [(0, 2), (2, 4)])
def test_accelerate_needs_no_flags(researcher, run, gpus, size):
    assert_one_run(researcher, run("accelerate", "launch", "accelerated.py", gpus=gpus), size)


def test_accelerate_keeps_a_configuration_but_for_its_machines(researcher, run):
    job = run("python", "-m", "accelerate.commands.launch", "--config_file", "one.yaml", "accelerated.py")
    assert "bf16 on GPU-1,GPU-0" in assert_one_run(researcher, job, 4)


def test_accelerate_refuses_to_train_alone_on_each_replica(researcher, run):
    job = run("accelerate", "launch", "--num_machines", 1, "accelerated.py")
    assert "--num_machines is 1, but the job has 2 replicas" in logs_at_the_end(researcher, job, "failed")


def test_deepspeed_needs_no_hostfile_and_no_ssh(researcher, run):
    job = run("deepspeed", "deep.py", "--name", "a $b")
    assert assert_one_run(researcher, job, 4).count("sees GPU-0,GPU-1") == 4


def test_deepspeed_counts_among_the_jobs_own_gpus(researcher, run):
    job = run("deepspeed", "--include", "localhost:1", "deep.py", "--name", "a $b", replicas=1)
    assert "sees GPU-1\n" in assert_one_run(researcher, job, 1)


@pytest.mark.parametrize("gpus", [1, 2])
def test_lightning_needs_no_torchrun_and_no_count_of_nodes(researcher, run, gpus):
    assert assert_one_run(researcher, run("python", "lit.py", gpus=gpus), 4).count("only once") == 1


def test_fabric_needs_no_count_of_nodes(researcher, run):
    assert_one_run(researcher, run("python", "fabric.py"), 2)


def test_jax_initialises_with_no_arguments(researcher, run):
    assert_one_run(researcher, run("python", "with_jax.py", JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY=1), 2)


def test_mpirun_starts_ranks_in_each_replica(researcher, run):
    from_the_system("mpirun")
    on_loopback = {f"OMPI_MCA_{layer}_tcp_if_include": "lo" for layer in ("oob", "btl")}
    as_root = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), 1)
    job = run("sh", "mpirun.sh", "python", "mpi.py", flags=["--signed-in"], **on_loopback, **as_root)
    places = re.findall(r"replica (\d) holds (\d)", assert_one_run(researcher, job, 4))
    assert sorted(places) == [("0", "0"), ("0", "1"), ("1", "2"), ("1", "3")]


def test_a_ray_cluster_has_every_replica_and_ends_with_its_command(researcher, run, folder):
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"HOME": folder, "RAY_USAGE_STATS_ENABLED": 0}
    researcher.output("secrets", "set", "RAY_AUTH_TOKEN", stdin=secrets.token_hex(32))
    flags = ["--secret", "RAY_AUTH_TOKEN", "--memory", "4G", "--cpus", 1]
    small = {"RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": 10**8, "flags": flags}
    assert_one_run(researcher, run("python", "ray_cluster.py", "python", "with_ray.py", **quiet, **small), 2)


def launcher_pid(person, job):
    def says_so():
        assert person.job(job)["ended_at"] is None, person.logs(job)
        return re.search(r"training under (\d+) now", person.logs(job))

    return int(wait_for(says_so, "the training", 240)[1])


def start_saving(run, launcher, name, seconds):
    flags = ["--stop-signal", name, "--cpus", 0.5]
    return run(*launcher.split(), "saving.py", seconds, gpus=0, replicas=1, flags=flags)


def test_torchrun_passes_each_stop_signal_on_and_waits_for_the_save(researcher, run):
    """By itself it would die of USR1 and USR2, and kill its workers after 30 seconds."""
    seconds = {"TERM": 32, "INT": 1, "HUP": 1, "QUIT": 1, "USR1": 1, "USR2": 1}
    jobs = {name: start_saving(run, "torchrun", name, seconds[name]) for name in seconds}
    for name, job in jobs.items():
        os.kill(launcher_pid(researcher, job), signal.Signals[f"SIG{name}"])
    for name, job in jobs.items():
        assert f"saved after SIG{name}" in logs_at_the_end(researcher, job, "failed")


@pytest.mark.parametrize(("launcher", "name", "seconds"), [("accelerate launch", "TERM", 6), ("deepspeed", "USR1", 1)])
def test_a_script_under_another_launcher_has_time_to_save(researcher, run, launcher, name, seconds):
    """By themselves, Accelerate would kill it after 5 seconds, and DeepSpeed would die of USR1."""
    launcher_pid(researcher, job := start_saving(run, launcher, name, seconds))
    researcher.post(f"/jobs/{job}/cancel")
    assert f"saved after SIG{name}" in logs_at_the_end(researcher, job, "cancelled")
