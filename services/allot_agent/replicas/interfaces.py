"""Finds the network interface that Gloo must use where this host's name leads to loopback, as on Debian."""

import contextlib
import fcntl
import ipaddress
import queue
import socket
import threading
from pathlib import Path

_LOOK_UP_SECONDS = 1
_SIOCGIFADDR = 0x8915


def gloo_interface(hosts: list[str], replica: int) -> str | None:
    """Returns the interface that leads to the other hosts, or None if Gloo's own choice will do.

    It waits only briefly for DNS.
    """
    if not (peer := next((host for host in hosts if host != hosts[replica]), None)):
        return None
    answer: queue.Queue[str | None] = queue.Queue()
    threading.Thread(target=lambda: answer.put(_interface_towards(peer)), daemon=True).start()
    try:
        return answer.get(timeout=_LOOK_UP_SECONDS)
    except queue.Empty:
        return None


def _interface_towards(peer: str) -> str | None:
    with contextlib.suppress(OSError):
        if not ipaddress.ip_address(socket.getaddrinfo(socket.gethostname(), None)[0][4][0]).is_loopback:
            return None
    try:
        family, kind, _, _, address = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # This looks up the route, and sends nothing.
            own = ipaddress.ip_address(probe.getsockname()[0]).packed
        return _addresses().get(own)
    except (OSError, UnicodeError):
        return None


def _addresses() -> dict[bytes, str]:
    """Returns the interfaces' names, keyed by their IPv6 addresses and their first IPv4 address."""
    names = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                names[fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24]] = name
    with contextlib.suppress(OSError):
        for address, *_, name in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
            names[bytes.fromhex(address)] = name
    return names
