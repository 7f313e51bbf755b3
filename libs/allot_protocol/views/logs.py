"""What a job has printed, as the API sends it."""

from base64 import b64decode, b64encode
from typing import Self

from allot_protocol.views.base import View


class LogChunk(View):
    """A piece of what one replica printed during one attempt."""

    attempt: int
    """The attempt's number."""
    replica: int
    """The replica's index."""
    text: str
    """What was printed."""
    base64: str | None = None
    """The exact bytes, where they are not UTF-8 and `text` therefore has replacement characters."""

    @classmethod
    def of(cls, attempt: int, replica: int, data: bytes) -> Self:
        text = data.decode(errors="replace")
        exact = None if text.encode() == data else b64encode(data).decode()
        return cls(attempt=attempt, replica=replica, text=text, base64=exact)

    @property
    def data(self) -> bytes:
        return self.text.encode() if self.base64 is None else b64decode(self.base64)


class LogPage(View):
    """The next pieces of a job's log."""

    items: list[LogChunk]
    """The pieces, in order."""
    next: str
    """The cursor to go on from."""
    complete: bool
    """The job has ended, and there is no more."""


def labelled(replica: int, data: bytes) -> bytes:
    """Returns the data as whole lines, each of which says which replica of a gang wrote it."""
    lines = (data if data.endswith((b"\r", b"\n")) else data + b"\n").splitlines(keepends=True)
    return b"".join(b"[replica %d] %b" % (replica, line) for line in lines)
