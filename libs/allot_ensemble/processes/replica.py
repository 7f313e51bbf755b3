"""What each replica of an ensemble's job does: serve as a node, and on the first, lead."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.host_supervisor_handle import CREW_IS_GONE, Crew
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.rendezvous import Dismissed, Present
from allot_ensemble.processes.root_runner import open_door
from allot_ensemble.processes.signals import Signals
from allot_ensemble.tree.messages import Stop


def be_a_replica(host: Host, lead: Callable[[Signals], int]) -> int:
    """Returns its exit code. If that is not 0, the site stops the others."""
    with Signals(host.stop_signals, [signal.SIGCHLD]) as signals:
        crew, code = Crew(host), 0
        patience: float | None = 0
        try:
            if host.nodes[0].number == 0:
                with _relying_on(crew, signals):
                    code = lead(signals)
                if not (code or signals.stopped_by):
                    _dismiss(host, crew, signals)
            patience = 0 if code and not signals.stopped_by else None
        finally:
            crews_code = crew.close(patience)
        return code or (128 + signals.stopped_by if signals.stopped_by else abs(crews_code))


@contextlib.contextmanager
def _relying_on(crew: Crew, signals: Signals) -> Iterator[None]:
    """Without its own node, the root would wait for ever."""

    def check(*_: object) -> None:
        if crew.warden.poll() is not None and not signals.stopped_by:
            signal.signal(signal.SIGCHLD, earlier)
            raise EnsembleError(CREW_IS_GONE)

    earlier = signal.signal(signal.SIGCHLD, check)
    try:
        check()
        yield
    finally:
        signal.signal(signal.SIGCHLD, earlier)


def _dismiss(host: Host, crew: Crew, signals: Signals) -> None:
    network, door = open_door(host)
    left = set(range(host.all_nodes))
    while left and not (signals.stopped_by or crew.warden.poll()):
        for sender, message in door.read(network.wait(0.2)):
            door.send(sender, Dismissed() if isinstance(message, Present) else Stop())
            left -= {member.number for member in message.members} if isinstance(message, Present) else set()
    network.close()
