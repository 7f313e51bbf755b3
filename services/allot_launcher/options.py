"""Holds the options of `allot up`, and the ways in which the launcher tells its user things."""

from pathlib import Path

from pydantic import BaseModel

from allot_protocol.base.sockets import is_loopback
from allot_protocol.base.virtual import Layout


class LaunchError(Exception):
    """The site cannot be started. The message gives the cause and the remedy."""


class Options(BaseModel):
    """Holds the options of `allot up`, which the CLI passes as JSON."""

    data: Path | None
    listen: str
    port: int
    redis_port: int | None
    site: Path | None
    virtual: list[Layout]
    jobs_dir: Path | None
    demo: bool
    copies: int
    tls: bool | None = None
    """Whether to use TLS. With None, it is used unless the site listens only on loopback."""
    tls_names: list[str] = []
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def has_own_authority(self) -> bool:
        is_needed = bool(self.tls_names) or not is_loopback(self.listen)
        return not self.tls_cert and (is_needed if self.tls is None else self.tls)


def say(text: str = "") -> None:
    """Prints a line, if it can. A closed terminal is no reason to stop a site half way through its shutdown."""
    try:
        print(text, flush=True)
    except OSError:
        return
