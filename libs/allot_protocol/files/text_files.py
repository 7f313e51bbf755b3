"""Reads text files within a size limit, in the encodings that people's editors save them in."""

import io
import math
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

LARGEST_FILE = 2**31

_LARGEST_STREAM = 2**28
"""The limit for a pipe or a device, whose size is known only once it has been read."""
_LONGEST_LINE = 2**23
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n)?")
_UNICODE = ("utf_8", "utf_16")
_UTF8_CHARACTER = re.compile(
    rb"(?:[\xc2-\xc8\xca-\xdb]|\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef](?!\xa0\xbb)[\x80-\xbf]|\xed[\x80-\x9f]"
    rb"|\xf0[\x90-\xbf][\x80-\xbf])[\x80-\xbf]"
)
"""Matches a UTF-8 character of several bytes, except rare ones that spell `É”`, `ß“` or a French `é »` in
Windows-1252."""


class FileError(Exception):
    """A file cannot be used. The message names the file, the place in it, and the remedy."""


def read_bytes(path: Path, largest: int = LARGEST_FILE) -> bytes:
    """Reads a file, or standard input for `-`. A file that is too large is refused before it is read."""
    try:
        if str(path) == "-":
            return _read_within(sys.stdin.buffer, "Standard input", min(largest, _LARGEST_STREAM))
        with path.open("rb") as file:
            facts = os.fstat(file.fileno())
            if facts.st_size > largest:
                raise _too_large(str(path), largest)
            return _read_within(
                file, str(path), largest if stat.S_ISREG(facts.st_mode) else min(largest, _LARGEST_STREAM)
            )
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, largest: int = LARGEST_FILE) -> str:
    return decode_file(read_bytes(path, largest), str(path))


def decode_file(content: bytes, source: str) -> str:
    """Decodes a file from UTF-8, UTF-16 or Windows-1252, in which Excel saves its plain CSV."""
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise FileError(f"{source} is a workbook or an archive. Save the sheet as CSV, or unpack it.")
    return decode(content, source, (*_UNICODE, "cp1252"))


def decode(content: bytes, source: str, encodings: Sequence[str] = _UNICODE) -> str:
    from charset_normalizer import from_bytes

    # The sample that it judges is kept to one byte: judged as prose, a UTF-8 € loses to three other letters.
    reading = from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=list(encodings), preemptive_behaviour=False
    ).best()
    if reading is None or (reading.encoding not in _UNICODE and _UTF8_CHARACTER.search(content)):
        raise _not_in_one_encoding(content, source)
    return str(reading)


def lines_of(text: str) -> Iterator[str]:
    """Yields a text's lines one at a time, each ending in a newline.

    `io.StringIO` would copy the whole text at four bytes a character.
    """
    return (f"{found[1]}\n" for found in _LINE.finditer(text))


def print_anything() -> None:
    """Makes standard output print a stand-in for a character that the terminal cannot show, instead of failing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _not_in_one_encoding(content: bytes, source: str) -> FileError:
    """Returns the error for a UTF-8 file with a stray byte, all of whose accents Windows-1252 would garble."""

    def line(offset: int) -> int:
        return max(content.count(b"\n", 0, offset), content.count(b"\r", 0, offset)) + 1

    cause = f"{source} is not UTF-8 text"
    try:
        content.decode()
    except UnicodeDecodeError as error:
        cause += f": line {line(error.start)} has the byte {content[error.start]:#04x}"
    if found := _UTF8_CHARACTER.search(content):
        cause += f", though line {line(found.start())} has a character in UTF-8"
    return FileError(f"{cause}. Save all of it as UTF-8, or drop stray bytes with iconv -c -t UTF-8.")


def _read_within(file: BinaryIO, source: str, largest: int) -> bytes:
    content = io.BytesIO()
    while piece := file.read(min(_LONGEST_LINE, largest + 1)):
        content.write(piece)
        if content.tell() > largest:
            raise _too_large(source, largest)
        if len(piece) == _LONGEST_LINE and b"\n" not in piece and b"\r" not in piece:
            cause = f"{source} has a line of over {_LONGEST_LINE // 2**20} MiB"
            raise FileError(f"{cause}. Check that it is the right file.")
    return content.getvalue()


def _too_large(source: str, largest: int) -> FileError:
    remedy = (
        "Save it as a file first" if largest == _LARGEST_STREAM else "Check that it is the right file, or shorten it"
    )
    return FileError(f"{source} is larger than {largest // 2**20:,} MiB. {remedy}.")
