"""Takes secrets out of a log as it is written, also where one is split between two writes."""

import re

_MASK = b"***"


class Mask:
    """Replaces each secret in a stream of bytes with asterisks."""

    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = sorted(set(secrets), key=len, reverse=True)
        self._held = b""

    def apply(self, data: bytes) -> bytes:
        """Returns the data with its secrets masked.

        An end that may be the beginning of a secret is held back until more comes.
        """
        data = self._held + data
        spans = self._spans(data)
        cut = min((_start_of_unfinished(data, secret) for secret in self._secrets), default=len(data))
        cut = min((start for start, end in spans if start < cut < end), default=cut)
        self._held = data[cut:]
        return _masked(data[:cut], [span for span in spans if span[1] <= cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return _masked(held, self._spans(held))

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        """Returns where secrets lie, in order. Two that overlap make one span, so that no part of either is left."""
        present = (secret for secret in self._secrets if secret in data)
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found.span() for secret in present for found in re.finditer(re.escape(secret), data)):
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans


def _start_of_unfinished(data: bytes, secret: bytes) -> int:
    start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[0], start + 1)
    return len(data) if start < 0 else start


def _masked(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    ends = [0, *(end for _, end in spans)]
    starts = [*(start for start, _ in spans), len(data)]
    return _MASK.join(data[end:start] for end, start in zip(ends, starts, strict=True))
