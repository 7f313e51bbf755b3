"""Works out what a job needs so that the names of its nodes are host names, as Slurm's scripts take them to be."""

import contextlib
import ipaddress
import socket
from collections.abc import Sequence
from typing import NamedTuple

_FIRST_LOOPBACK = ipaddress.IPv4Address("127.1.0.1")


class HostNames(NamedTuple):
    """Holds how the job's view of the hosts must differ from this host's."""

    own_name: str | None
    """What `hostname` must print, or None if it already does."""
    lines: str
    """The lines that /etc/hosts lacks."""
    stand_ins: list[str]
    """What leads to each node without either."""

    @property
    def is_needed(self) -> bool:
        return bool(self.own_name or self.lines)


def plan(nodes: Sequence[str], addresses: Sequence[str], index: int) -> HostNames:
    """Compares the nodes' names with their addresses. `index` is this node's place among them."""
    if len(nodes) > 1 and len(set(addresses)) == 1:
        # They share one machine. MPI would take nodes of one address for one node.
        addresses = [str(_FIRST_LOOPBACK + place) for place in range(len(nodes))]
    unknown = ((node, address) for node, address in zip(nodes, addresses, strict=True) if not _names(node, address))
    lines = "".join(f"{number} {node}\n" for node, address in unknown if (number := _resolved(address)))
    return HostNames(None if _names(nodes[index], socket.gethostname()) else nodes[index], lines, list(addresses))


def _names(node: str, host: str) -> bool:
    return node in (host, host.partition(".")[0])


def _resolved(address: str) -> str | None:
    """Returns a host's IP address, of version 4 if it has one."""
    with contextlib.suppress(OSError):
        # As bytes, it needs no codec, which is slow to import.
        found = socket.getaddrinfo(address.encode(), None, type=socket.SOCK_STREAM)
        return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
    return None
