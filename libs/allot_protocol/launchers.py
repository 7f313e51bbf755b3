"""The variables by which torchrun and its like find the other nodes of a run."""


def launcher_variables(address: str, port: int, rank: int, nodes: int, gpus: int) -> dict[str, str]:
    rendezvous = {"MASTER_ADDR": address, "MASTER_PORT": str(port), "NODE_RANK": str(rank)}
    torchrun = rendezvous | {"NNODES": str(nodes), "NPROC_PER_NODE": str(max(1, gpus))}
    return rendezvous | {f"PET_{name}": value for name, value in torchrun.items()}
