"""Exports the encrypted links between a job's replicas, which the steps of a Slurm job use too."""

from allot_ensemble.processes.sockets import Address, ClientSocket, Network, ServerSocket, listen

__all__ = ["Address", "ClientSocket", "Network", "ServerSocket", "listen"]
