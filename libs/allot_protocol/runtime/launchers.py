"""Names the variables by which torchrun and similar launchers find the other nodes of a run."""

_PLACING = frozenset(
    {
        # torch.distributed, torchrun, Lightning and DeepSpeed
        *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "ROLE_RANK", "CROSS_RANK", "ROLE_NAME"),
        *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE"),
        *("MASTER_ADDR", "MASTER_PORT", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "GLOO_SOCKET_IFNAME"),
        *("PL_TRAINER_NUM_NODES", "LT_NUM_NODES", "ALLOT_HOSTS", "ALLOT_HOSTFILE", "ALLOT_PYTHON_HOOKS"),
        # JAX and Ray
        *("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "JAX_COORDINATOR_PORT"),
        *("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_LOCAL_DEVICE_IDS", "RAY_JOB_ID", "RAY_RAYLET_PID"),
        # MPI
        *("MPI_LOCALNRANKS", "MPI_LOCALRANKID", "OMPI_APP_CTX_NUM_PROCS", "OMPI_ARGV", "OMPI_COMMAND"),
        *("OMPI_FILE_LOCATION", "OMPI_FIRST_RANKS", "OMPI_NUM_APP_CTX", "OMPI_UNIVERSE_SIZE"),
        *("OMPI_MCA_initial_wdir", "OMPI_MCA_pmix", "OMPI_MCA_shmem_RUNTIME_QUERY_hint"),
    }
)
_PLACING_PREFIXES = (
    *("PET_", "TORCHELASTIC_", "PMI_", "PMIX_", "MV2_COMM_", "OMPI_COMM_", "OMPI_MCA_ess", "OMPI_MCA_orte_"),
)


def launcher_variables(address: str, port: int, rank: int, nodes: int, gpus: int) -> dict[str, str]:
    """Returns the variables that tell a launcher where the first node is, and which node this is."""
    rendezvous = {"MASTER_ADDR": address, "MASTER_PORT": str(port), "NODE_RANK": str(rank)}
    torchrun = rendezvous | {"NNODES": str(nodes), "NPROC_PER_NODE": str(max(1, gpus))}
    return rendezvous | {f"PET_{name}": value for name, value in torchrun.items()}


def process_variables(rank: int, nodes: int, gpus: int) -> dict[str, str]:
    """Returns the variables for a program that is started once on each node, with no launcher.

    A launcher sets them anew.
    """
    variables = {"RANK": str(rank)} | dict.fromkeys(("WORLD_SIZE", "PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), str(nodes))
    # Hugging Face's libraries train alone without LOCAL_RANK. With it, Lightning starts no workers for further GPUs.
    return variables | ({"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"} if gpus == 1 else {})


def is_launcher_variable(name: str) -> bool:
    """Returns whether a variable places a process in one particular run, so that another job must not inherit it."""
    return name in _PLACING or name.startswith(_PLACING_PREFIXES)
