"""Fits launchers to the job where they take no notice of variables. Each `adapt_` function is given their module.

The gang is read from torchrun's variables, which an ensemble sets anew for each of its tasks.
"""

import functools
import os
import shlex
import subprocess
import sys
from typing import Any

_ACCELERATE_PROGRAMS = ("accelerate", "accelerate-launch")
_DEEPSPEED_VARIABLES = "LOCAL_SIZE=$LOCAL_WORLD_SIZE CROSS_RANK=$GROUP_RANK CROSS_SIZE=$GROUP_WORLD_SIZE"


def adapt_accelerate_arguments(module: Any) -> None:
    """Fits the flags of `accelerate launch` to the job.

    The wrapped functions get them after its configuration file is merged in.
    """

    def placed(prepare: Any) -> Any:
        @functools.wraps(prepare)
        def place_and_prepare(args: Any) -> Any:
            _place_accelerate(args)
            return prepare(args)

        return place_and_prepare

    prepare_one_process = placed(module.prepare_simple_launcher_cmd_env)

    def prepare_simple(args: Any) -> Any:
        command, env = prepare_one_process(args)
        if _replicas() > 1:
            command = _torchrun(args.num_processes // _replicas(), [], command)
        return command, env

    module.prepare_simple_launcher_cmd_env = prepare_simple
    module.prepare_multi_gpu_env = placed(module.prepare_multi_gpu_env)
    module.prepare_deepspeed_cmd_env = placed(module.prepare_deepspeed_cmd_env)


def _place_accelerate(args: Any) -> None:
    replicas, gpus, flags = _replicas(), _gpus(), getattr(args, "nondefault", ())
    if gpus and args.gpu_ids not in (None, "all"):
        gpus = _chosen(gpus, args.gpu_ids.split(","), "gpu_ids")
        args.gpu_ids, os.environ["CUDA_VISIBLE_DEVICES"] = "all", ",".join(gpus)
    if "MASTER_PORT" in os.environ and (replicas > 1 or args.main_process_port is None):
        args.main_process_port = int(os.environ["MASTER_PORT"])
    if replicas == 1:
        return
    if "num_machines" in flags:
        _check_nodes(args.num_machines, "--num_machines")
    each = max(1, len(gpus))
    # A count that was written for one machine, or for another gang, is replaced.
    if args.num_machines != replicas and ("num_processes" not in flags or args.num_processes == each):
        args.num_processes = replicas * each
    if args.num_processes % replicas:
        _refuse(f"num_processes is {args.num_processes}, which {replicas} replicas cannot share evenly; leave it out")
    args.num_machines, args.machine_rank = replicas, int(os.environ["NODE_RANK"])
    args.main_process_ip, args.same_network, args.rdzv_backend = os.environ["MASTER_ADDR"], True, "static"
    args.deepspeed_multinode_launcher, args.mpirun_hostfile = "standard", None
    if not sys.modules["torch"].cuda.is_available():
        args.use_cpu, os.environ["ACCELERATE_USE_CPU"] = True, "true"  # Else each process would train alone.


def adapt_accelerate_command(module: Any) -> None:
    """Has Accelerate replace itself with the script.

    With no torchrun of its own, it would kill the script 5 seconds after SIGTERM.
    """
    if sys.argv[0].rpartition("/")[2] in _ACCELERATE_PROGRAMS:  # Any other program expects the call to return.
        module.simple_launcher = lambda args: _become(*module.prepare_simple_launcher_cmd_env(args))


def adapt_accelerate_state(module: Any) -> None:
    """Makes a `PartialState` follow ACCELERATE_USE_CPU, as `Accelerator` does. By itself it would train alone."""
    if _replicas() > 1 and os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        initialise = module.PartialState.__init__
        module.PartialState.__init__ = lambda self, cpu=True, **options: initialise(self, True, **options)


def adapt_deepspeed(module: Any) -> None:
    """Has torchrun start the workers of `deepspeed`.

    DeepSpeed's own way needs ssh, fails on GPUs that are named by UUID, takes the host's first GPUs for `--num_gpus`,
    and stops its workers one after the other.
    """
    autotune = module.main

    def main(words: Any = None) -> None:
        args = module.parse_args(words)
        if args.autotuning and _replicas() > 1:
            _refuse("DeepSpeed's autotuning needs a job of one replica")
        if args.autotuning:
            autotune(words)
            return
        if args.num_nodes > 0:
            _check_nodes(args.num_nodes, "--num_nodes")
        env, gpus = dict(os.environ), _gpus()
        slots = range(args.num_gpus if args.num_gpus > 0 else max(1, len(gpus)))
        if args.include or args.exclude:
            slots = module.parse_inclusion_exclusion({"localhost": len(slots)}, args.include, args.exclude)["localhost"]
        if gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(_chosen(gpus, slots, "the deepspeed command"))
        command = _torchrun(len(slots), _deepspeed_options(module, args), _deepspeed_worker(args))
        if words is None:
            _become(command, env)
        subprocess.run(command, env=env, check=True)  # A program has called it, and goes on afterwards.

    module.main = main


def _deepspeed_options(module: Any, args: Any) -> "list[str]":
    options = []
    if args.master_port != module.TORCH_DISTRIBUTED_DEFAULT_PORT and _replicas() == 1:
        options.append(f"--master_port={args.master_port}")
    if args.enable_each_rank_log != "None":
        options += [f"--log_dir={args.enable_each_rank_log}", "--redirects=3"]
    if getattr(args, "bind_cores_to_rank", False) or getattr(args, "bind_core_list", None):
        print("[allot: DeepSpeed's workers are not bound to cores, since jobs share them]", file=sys.stderr)
    return options


def _deepspeed_worker(args: Any) -> "list[str]":
    python = [] if args.no_python else [sys.executable, "-u", *(["-m"] if args.module else [])]
    program = " ".join(map(shlex.quote, [*python, args.user_script]))
    rank = "" if args.no_local_rank else "--local_rank=$LOCAL_RANK"
    return ["/bin/sh", "-c", f'export {_DEEPSPEED_VARIABLES}; exec {program} {rank} "$@"', "sh", *args.user_args]


def adapt_jax(module: Any) -> None:
    """Tells JAX about the gang.

    It reads that only from the variables of Slurm and Open MPI, which mislead other programs.
    """
    initialize = module.initialize

    @functools.wraps(initialize)
    def join(*positional: Any, **named: Any) -> Any:
        env = os.environ
        is_placed = "OMPI_COMM_WORLD_SIZE" in env or "TORCHELASTIC_RUN_ID" in env or "NODE_RANK" not in env
        if is_placed or named.get("cluster_detection_method"):
            return initialize(*positional, **named)
        host = f"[{env['MASTER_ADDR']}]" if ":" in env["MASTER_ADDR"] else env["MASTER_ADDR"]
        gang = {
            "coordinator_address": env.get("JAX_COORDINATOR_ADDRESS") or f"{host}:{env['MASTER_PORT']}",
            "num_processes": _replicas(),
            "process_id": int(env["NODE_RANK"]),
        }
        given = [*positional[: len(gang)], *(named.pop(name, None) for name in list(gang)[len(positional) :])]
        first = [default if given[index] is None else given[index] for index, default in enumerate(gang.values())]
        return initialize(*first, *positional[len(gang) :], **named)

    module.initialize = join


def adapt_lightning(module: Any) -> None:
    """Unsets the LOCAL_RANK of a replica with one GPU, if that would keep Lightning from starting several workers on
    its CPUs.
    """
    validate = getattr(module.LightningEnvironment, "validate_settings", None)

    def validate_settings(self: Any, num_devices: int, num_nodes: int) -> None:
        if num_devices > 1 and os.environ.get("LOCAL_WORLD_SIZE") == "1":
            del os.environ["LOCAL_WORLD_SIZE"]
            os.environ.pop("LOCAL_RANK", None)
        if validate:
            validate(self, num_devices, num_nodes)

    module.LightningEnvironment.validate_settings = validate_settings


def _replicas() -> int:
    return int(os.environ.get("PET_NNODES", "1").rpartition(":")[2])


def _gpus() -> "list[str]":
    return [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]


def _chosen(gpus: "list[str]", numbers: Any, asker: str) -> "list[str]":
    """Picks GPUs by their numbers among the job's own, where the launcher would count among the host's."""
    known = {gpu: gpu for gpu in gpus}
    known.update((str(index), gpu) for index, gpu in enumerate(gpus))
    for number in numbers:
        if str(number).strip() not in known:
            _refuse(f"{asker} names GPU {number}, but a replica has only {len(gpus)}, counted from 0; raise --gpus")
    return [known[str(number).strip()] for number in numbers]


def _check_nodes(nodes: int, flag: str) -> None:
    if nodes != _replicas():
        _refuse(f"{flag} is {nodes}, but the job has {_replicas()} replicas; leave the flag out")


def _refuse(reason: str) -> None:
    sys.exit(f"allot: {reason}")


def _torchrun(processes: int, options: "list[str]", command: "list[str]") -> "list[str]":
    options = [f"--nproc_per_node={processes}", *options, "--no_python"]
    return [sys.executable, "-m", "torch.distributed.run", *options, "--", *command]


def _become(command: "list[str]", env: "dict[str, str]") -> None:
    sys.stdout.flush()
    os.execvpe(command[0], command, env)
