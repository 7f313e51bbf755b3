"""What each replica of an ensemble's job does: serve as a node, and on the first, lead."""

from collections.abc import Callable

from allot_ensemble.processes.crew import Crew
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.roll_call import Dismissed, Present
from allot_ensemble.processes.signals import Signals
from allot_ensemble.processes.trunk import open_door
from allot_ensemble.tree.messages import Stop


def be_a_replica(host: Host, lead: Callable[[Signals], int]) -> int:
    """Returns its exit code. If that of the first is not 0, the site stops the others."""
    with Signals(host.stop_signals) as signals:
        crew = Crew(host)
        patience: float | None = 0
        try:
            code = lead(signals) if host.nodes[0].number == 0 else 0
            if host.nodes[0].number == 0 and not (code or signals.stopped_by):
                _dismiss(host, signals)
            patience = 0 if code and not signals.stopped_by else None
        finally:
            crews_code = crew.close(patience)
        return code or abs(crews_code)


def _dismiss(host: Host, signals: Signals) -> None:
    network, door = open_door(host)
    left = set(range(host.all_nodes))
    while left and not signals.stopped_by:
        for sender, message in door.read(network.wait(0.2)):
            door.send(sender, Dismissed() if isinstance(message, Present) else Stop())
            left -= {member.number for member in message.members} if isinstance(message, Present) else set()
    network.close()
