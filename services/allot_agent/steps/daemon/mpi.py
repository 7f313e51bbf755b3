"""Lets the MPI programs that a step starts find each other, whichever interface their library speaks.

Open MPI speaks PMIx, and MPICH and its relatives speak PMI. Both are offered whatever `--mpi` names, but for `none`,
since a library that finds no server of its own kind runs each task as a world of one, and says nothing.
"""

from collections.abc import Callable, Container

from allot_agent.steps.daemon import pmix
from allot_agent.steps.daemon.pmi import PmiServer
from allot_protocol.wire import steps as wire


class Mpi:
    """Holds the PMI and PMIx servers of a step on one node."""

    def __init__(self, launch: wire.Launch, share: wire.Share, send: Callable[[wire.Message], None]) -> None:
        self._launch, self._share, self._send = launch, share, send
        self._pmi: PmiServer | None = None
        self._pmix: pmix.PmixServer | None = None

    def start(self) -> None:
        """Raises `OSError` if the interface that was asked for by name cannot be served."""
        if (kind := self._launch.request.mpi) == "none":
            return
        self._pmi = PmiServer(self._launch, self._share, self._send)
        try:
            self._pmix = pmix.PmixServer(self._launch, self._share, self._send)
        except OSError:
            if kind == "pmix":
                raise

    def variables_of(self, rank: int) -> dict[str, str]:
        return {
            name: value for each in (self._pmi, self._pmix) if each for name, value in each.variables_of(rank).items()
        }

    @property
    def descriptors(self) -> list[int]:
        return self._pmi.descriptors if self._pmi else []

    def serve(self, ready: Container[int]) -> None:
        if self._pmi:
            self._pmi.serve(ready)

    def handle_fence(self, fence: wire.Fence) -> None:
        if server := self._pmix if fence.name.startswith(pmix.FENCES) else self._pmi:
            server.handle_fence(fence)

    def handle_exits(self, ranks: list[int], status: int) -> None:
        """Ends the step if a task has failed between MPI_Init and MPI_Finalize, since the others would hang."""
        inside = {rank for each in (self._pmi, self._pmix) if each for rank in each.joined.intersection(ranks)}
        if status and inside:
            exit_code = status if status > 0 else 128 - status
            self._send(wire.Abort(exit_code, f"task {min(inside)} has ended before MPI_Finalize"))

    def close(self) -> None:
        if self._pmix:
            self._pmix.close()
