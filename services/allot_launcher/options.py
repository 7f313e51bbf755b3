from pathlib import Path

from pydantic import BaseModel

from allot_protocol.virtual import Layout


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
    tls_cert: Path | None = None
    tls_key: Path | None = None


def say(text: str = "") -> None:
    """A closed terminal is no reason to stop a site half way through its shutdown."""
    try:
        print(text, flush=True)
    except OSError:
        return
