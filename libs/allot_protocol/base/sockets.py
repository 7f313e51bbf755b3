"""Opens listening sockets, and finds free ports."""

import errno
import ipaddress
import socket

DEFAULT_PORT = 8700
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class CannotListenError(Exception):
    """An address or port cannot be listened on. The message gives the cause and the remedy."""


def listen(address: str, port: int, options: str) -> socket.socket:
    """Returns a listening socket. `options` names the flags or variables that an error tells the user to change."""
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            cause = f"Port {port} on {address} is in use"
        else:
            cause = f"Cannot listen on {address} port {port}: {getattr(error, 'strerror', error)}".partition(" (while")[
                0
            ]
        raise CannotListenError(f"{cause}. Choose another with {options}.") from None


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def host_in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address
