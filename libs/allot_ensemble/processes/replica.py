"""Runs one replica of an ensemble's job. Each serves as a node, and the first also runs the root."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.host_supervisor_handle import SUPERVISOR_IS_GONE, HostSupervisorHandle
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.rendezvous import Registration, Shutdown
from allot_ensemble.processes.root_runner import open_root_socket
from allot_ensemble.processes.signals import Signals
from allot_ensemble.tree.messages import Stop


def run_replica(host: Host, lead: Callable[[Signals], int]) -> int:
    """Serves as a node, and on the first replica calls `lead`.

    Returns the exit code; unless that is 0, the site stops the others.
    """
    with Signals(host.stop_signals, [signal.SIGCHLD]) as signals:
        supervisor, code = HostSupervisorHandle(host), 0
        patience: float | None = 0
        try:
            if host.nodes[0].number == 0:
                with _relying_on(supervisor, signals):
                    code = lead(signals)
                if not (code or signals.stopped_by):
                    _shut_down_nodes(host, supervisor, signals)
            patience = 0 if code and not signals.stopped_by else None
        finally:
            supervisors_code = supervisor.close(patience)
        return code or (128 + signals.stopped_by if signals.stopped_by else abs(supervisors_code))


@contextlib.contextmanager
def _relying_on(supervisor: HostSupervisorHandle, signals: Signals) -> Iterator[None]:
    """Raises within the block if this host's supervisor dies, since the root would else wait for ever."""

    def check(*_: object) -> None:
        if supervisor.process.poll() is not None and not signals.stopped_by:
            signal.signal(signal.SIGCHLD, earlier)
            raise EnsembleError(SUPERVISOR_IS_GONE)

    earlier = signal.signal(signal.SIGCHLD, check)
    try:
        check()
        yield
    finally:
        signal.signal(signal.SIGCHLD, earlier)


def _shut_down_nodes(host: Host, supervisor: HostSupervisorHandle, signals: Signals) -> None:
    network, server = open_root_socket(host)
    left = set(range(host.all_nodes))
    while left and not (signals.stopped_by or supervisor.process.poll()):
        for sender, message in server.read(network.wait(0.2)):
            server.send(sender, Shutdown() if isinstance(message, Registration) else Stop())
            left -= {member.number for member in message.members} if isinstance(message, Registration) else set()
    network.close()
