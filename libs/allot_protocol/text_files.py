"""Text files, in the encodings that people's editors save them in."""

import codecs
import io
import sys
from pathlib import Path

_MARKS = ((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class FileError(Exception):
    """Its message names the file, the place in it, and the remedy."""


def read_bytes(path: Path, at_most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(at_most)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, errors: str = "strict") -> str:
    return decode(read_bytes(path), str(path), errors)


def decode(content: bytes, source: str, errors: str = "strict") -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    try:
        return content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{source}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def print_anything() -> None:
    """A terminal that cannot show a character gets a stand-in for it, and not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
