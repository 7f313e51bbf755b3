"""Reads the options in a batch script's #SBATCH lines."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from allot.cli.slurm.common.command_line import Setting, parse_words
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.sbatch.options import COMMAND
from allot.cli.slurm.sbatch.other_schedulers import translated

HETEROGENEOUS = "Allot does not support heterogeneous jobs. Submit each part as a job, or ask for the largest for all."
_DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM(?=\s+-))(.*)")
_MISPLACED = re.compile(r"\s*#(?:SBATCH)\s+-", re.IGNORECASE)
_OF_ANOTHER_SCHEDULER = re.compile(r"#(PBS|BSUB)\s(.*)")
_PIECE = re.compile(
    r"""(?P<gap>[ \t]+)|(?P<comment>#)|"((?:\\.|[^"\\])*+)"|'((?:\\.|[^'\\])*+)'|((?:\\.?|[^ \t#"'\\])++)"""
)
_ONLY_AS_FLAGS = ("wrap", "help", "usage", "version")
_MOST_DIRECTIVES, _LONGEST_DIRECTIVE = 10_000, 2**17


class Directives(NamedTuple):
    """The options that a script gives, and what its author should know about lines that give none."""

    settings: list[Setting]
    warnings: list[str]


class _Line(NamedTuple):
    place: str
    text: str
    is_in_header: bool
    """Whether it comes before the first command."""


def read_directives(content: bytes, source: str) -> Directives:
    """Read the #SBATCH lines before the script's first command. Raises `SlurmError` with the line that is wrong."""
    settings: list[Setting] = []
    ignored: dict[str, list[str]] = {}
    for place, text, is_in_header in _comments(content, source):
        if is_in_header and (found := _DIRECTIVE.match(text)):
            for setting in _settings(split_words(found[1], place), place):
                if setting.option.name in _ONLY_AS_FLAGS:
                    ignored.setdefault(f"{setting.option.flag} counts only as a flag", []).append(place)
                else:
                    settings.append(setting)
        elif _MISPLACED.match(text):
            why = "a directive must begin its line with #SBATCH" if is_in_header else "it comes after the first command"
            ignored.setdefault(why, []).append(place)
    return Directives(settings, [_warning(why, places) for why, places in ignored.items()])


def read_other_directives(content: bytes, source: str) -> list[Setting]:
    """Read the #PBS and #BSUB lines, which Slurm takes from anywhere in a script."""
    settings = []
    for place, text, _ in _comments(content, source):
        if found := _OF_ANOTHER_SCHEDULER.match(text):
            try:
                settings += _settings(translated(found[1], split_words(found[2], place)), place)
            except ValueError as error:
                remedy = "Write it as an #SBATCH line, or have such lines left unread with --ignore-pbs"
                raise SlurmError(f"{place}: Allot does not read #{found[1]} {error}. {remedy}.", 255) from None
    return settings


def split_words(text: str, place: str) -> list[str]:
    """Split a directive into words. Quotes and backslashes work, # begins a comment, and nothing is expanded."""
    words: list[list[str]] = [[]]
    end = 0
    while end < len(text):
        if not (piece := _PIECE.match(text, end)):
            raise SlurmError(f"{place}: Unmatched `{text[end]}`: close the quote, or put a backslash before it")
        if piece["comment"]:
            break
        if piece["gap"]:
            words.append([])
        else:
            words[-1].append(re.sub(r"\\(.?)", r"\1", "".join(filter(None, piece.groups()))))
        end = piece.end()
    return ["".join(pieces) for pieces in words if pieces]


def _comments(content: bytes, source: str) -> Iterator[_Line]:
    """Yield the lines that may be directives, up to a here-document, which may hold those of another script."""
    is_in_header, count = True, 0
    for number, line in enumerate(content.decode(errors="surrogateescape").split("\n"), 1):
        if not line.lstrip().startswith("#"):
            is_in_header = is_in_header and not line.strip()
            if "<<" in line or "#!" in line:
                return
        elif line.lstrip()[1:4].upper() in ("SBA", "SLU", "PBS", "BSU"):
            if (count := count + 1) > _MOST_DIRECTIVES or len(line) > _LONGEST_DIRECTIVE:
                limits = f"{_MOST_DIRECTIVES:,} directives of up to {_LONGEST_DIRECTIVE // 2**10} KiB"
                raise SlurmError(f"{source}, line {number}: a script may have {limits}")
            yield _Line(f"{source}, line {number}", line, is_in_header)


def _settings(words: list[str], place: str) -> list[Setting]:
    settings, others = parse_words(COMMAND, words, place)
    if not others:
        return settings
    if others[0].lower() in ("hetjob", "packjob", ":"):
        raise SlurmError(f"{place}: {HETEROGENEOUS}")
    remedy = "put a value with spaces in quotes, no space around =, and # before a comment"
    if odd := next((each for each in others[0] if not (each.isascii() and each.isprintable())), None):
        remedy = f"it has the character {odd!a}, as text from a web page may: type plain dashes, quotes and spaces"
    raise SlurmError(f"Invalid directive found in batch script: {others[0][:80]}\n{place}: {remedy}", 255)


def _warning(why: str, places: list[str]) -> str:
    more = f" and {len(places) - 1} more" if len(places) > 1 else ""
    return f"warning: {places[0]}{more}: ignored, as under Slurm, since {why}"
