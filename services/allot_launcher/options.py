from pathlib import Path

from pydantic import BaseModel

from allot_protocol.base.sockets import is_loopback
from allot_protocol.base.virtual import Layout


class LaunchError(Exception):
    pass


class Options(BaseModel):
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
    """None leaves it to the address."""
    tls_names: list[str] = []
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def has_own_authority(self) -> bool:
        is_needed = bool(self.tls_names) or not is_loopback(self.listen)
        return not self.tls_cert and (is_needed if self.tls is None else self.tls)


def say(text: str = "") -> None:
    """A closed terminal is no reason to stop a site half way through its shutdown."""
    try:
        print(text, flush=True)
    except OSError:
        return
