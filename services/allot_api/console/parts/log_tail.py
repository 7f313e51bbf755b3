"""Reads the end of one replica's log, or the lines of it that hold some text."""

import re
from typing import NamedTuple

from markupsafe import Markup, escape

from allot_api.context import Context
from allot_api.storage.log_store import LogStore
from allot_protocol.wire.messages import ReplicaId
from allot_store.blobs import StoreUnavailableError
from allot_store.tables import AttemptRow

SEARCHED_BYTES = 32 * 2**20

_LINES, _TAIL_BYTES, _LONGEST_LINE = 400, 2**18, 2000
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B])")
_CONTROLS = bytes({*range(0x20), 0x7F}.difference(b"\t\n\r"))


class Excerpt(NamedTuple):
    """Holds the lines of a log that a page shows."""

    lines: list[Markup]
    has_more_lines: bool
    is_whole: bool
    """This says whether the log was read from its beginning."""


def of_replica(services: Context, replica: ReplicaId, wanted: str) -> Excerpt:
    """Returns an excerpt of the replica's log.

    If the store is unavailable, the excerpt says so and the page still loads.
    """
    with services.database.reading() as session:
        cluster = session.get_one(AttemptRow, (int(replica[0]), replica[1])).cluster
        logs = LogStore(*services.stores(session).of(cluster))
    try:
        return excerpt(logs, replica, wanted)
    except StoreUnavailableError as error:
        return Excerpt([escape(f"[allot: {error}]")], False, True)


def excerpt(logs: LogStore, replica: ReplicaId, wanted: str) -> Excerpt:
    """Returns the last lines, or the last that hold `wanted`. A search ignores letter case and colour codes."""
    size = SEARCHED_BYTES if wanted else _TAIL_BYTES
    start = max(0, logs.size(replica) - size)
    text = _ESCAPES.sub(b"", logs.read(replica, start, size)).translate(None, _CONTROLS).decode(errors="replace")
    lines = _matching(text, wanted) if wanted else text.removesuffix("\n").split("\n")[bool(start and "\n" in text) :]
    shown = [_marked(line, wanted) for line in lines[-_LINES:]] if text else []
    return Excerpt(shown, len(lines) > _LINES, start == 0)


def _matching(text: str, wanted: str) -> list[str]:
    # A few letters grow when they are lowered, which would shift every position after them.
    folded, wanted = text.replace("\u0130", "I").lower(), wanted.replace("\u0130", "I").lower()
    found: list[str] = []
    end = len(text)
    while len(found) <= _LINES and (at := folded.rfind(wanted, 0, end)) >= 0:
        near = max(0, at - _LONGEST_LINE // 2)
        end = max(near, text.rfind("\n", near, at) + 1, text.rfind("\r", near, at) + 1)
        found.append(re.split("[\r\n]", text[end : end + _LONGEST_LINE + 1], maxsplit=1)[0])
    return found[::-1]


def _marked(line: str, wanted: str) -> Markup:
    """Highlights `wanted` in a line. A progress bar shows only its last state, as on a terminal."""
    line = line.rstrip("\r").rpartition("\r")[2]
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}\N{HORIZONTAL ELLIPSIS}"
    parts = re.split(f"({re.escape(wanted)})", line, flags=re.IGNORECASE) if wanted else [line]
    return Markup().join(Markup("<mark>{}</mark>").format(part) if i % 2 else part for i, part in enumerate(parts))
