"""What all kinds of connection to a site share: a request, its answer or failure, and the authorities to trust."""

import functools
import ssl
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from allot.errors import AllotError
from allot_protocol.base import tls

Content = bytes | Iterator[bytes] | None

CONNECT_SECONDS, ANSWER_SECONDS = 5, 60
KEPT_CONNECTIONS = 100
PIECE = 2**16


class Request(NamedTuple):
    """One HTTP request. Without `answer_seconds`, the site may be silent for any time."""

    method: str
    url: str
    headers: dict[str, str]
    content: Content
    answer_seconds: float | None = ANSWER_SECONDS


class Answer(NamedTuple):
    """An HTTP response whose body is still to be read. The names of its headers are in lower case."""

    status: int
    headers: Mapping[str, str]
    pieces: Iterator[bytes]


class Pool(Protocol):
    """Blocking connections to one site, which threads may share. It never retries or follows a redirect."""

    def send(self, request: Request) -> AbstractContextManager[Answer]:
        """Send a request. This raises `NoAnswerError`, and so does reading the answer inside the block."""

    def close(self) -> None: ...


class NoAnswerError(Exception):
    """A request got no HTTP response. If `was_sent` is false, the site cannot have acted on it."""

    def __init__(self, cause: BaseException, *, was_sent: bool) -> None:
        super().__init__(str(cause).rpartition("] ")[2].rstrip(".") or type(cause).__name__)
        self.was_sent, self.is_distrust = was_sent, "CERTIFICATE_VERIFY_FAILED" in str(cause)


def unzipped(headers: Mapping[str, str], pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a body without its gzip encoding, if it has one. Raises `NoAnswerError` if that is damaged or cut short."""
    if headers.get("content-encoding", "").lower() != "gzip":
        yield from pieces
        return
    member = None
    try:
        for piece in pieces:
            rest = piece
            while rest:
                if member is None or member.eof:
                    member = zlib.decompressobj(16 + zlib.MAX_WBITS)
                yield member.decompress(rest)
                rest = member.unused_data
        if member and not member.eof:
            raise zlib.error("the compressed answer was cut short")
    except zlib.error as error:
        raise NoAnswerError(error, was_sent=True) from None


class Authorities:
    """The TLS contexts that check a site's certificate. Both are None for plain HTTP.

    `likeliest` has only the site's own authority, or else the system's. Loading all the others takes longer than
    several requests, so `all` is made only for a certificate that `likeliest` refuses.
    """

    def __init__(self, url: str, ca_file: str | None) -> None:
        self._url, self._ca_file = url, ca_file
        self.likeliest = self._context(with_public=False)

    @functools.cached_property
    def all(self) -> ssl.SSLContext | None:
        return self._context(with_public=True)

    def _context(self, *, with_public: bool) -> ssl.SSLContext | None:
        try:
            return tls.context_for(self._url, self._ca_file, with_public=with_public)
        except tls.TlsError as error:
            raise AllotError(str(error)) from None
