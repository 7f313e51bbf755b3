"""Converts between a command as someone types it into a form, and the list of words that a node runs."""

import re
import shlex

from allot_protocol.base.problems import ProblemError

_ONLY_WORDS = re.compile(r"""(?:[\w@%+=:,./ \t-]|'(?:[^'\\]|\\(?!\n))*'|"[^"$`\\]*"|\\\n)*""")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_NOT_PROGRAMS = {".", ":", "builtin", "cd", "command", "declare", "eval", "exec", "exit", "export", "module", "set"}
_NOT_PROGRAMS |= {"source", "time", "trap", "type", "ulimit", "umask", "unset", "wait"}
_MAY_HIDE_A_QUOTE = re.compile("[$`#<]")
"""This matches substitutions, comments and here-documents, which `shlex` does not understand."""


def words_of(text: str, field: str) -> list[str]:
    try:
        return shlex.split(text.replace("\r\n", "\n").replace("\\\n", ""))
    except ValueError as error:
        raise ProblemError(422, f"{error}.", "Quote it as you would in a shell.", field) from None


def as_run(text: str, *, in_image: bool) -> list[str]:
    """Returns the words to run. A plain command gets no shell around it, since an image may lack one."""
    text = text.replace("\r\n", "\n")
    if _is_plain(text):
        return words_of(text, "command")
    if not _MAY_HIDE_A_QUOTE.search(text):
        words_of(text, "command")
    return ["sh" if in_image else "bash", "-c", text]


def as_typed(command: list[str], *, in_image: bool) -> str:
    """Returns the text that `as_run` turns into this command."""
    match command:
        case [shell, "-c", script] if shell == ("sh" if in_image else "bash") and not _is_plain(script):
            return script
    return shlex.join(command)


def _is_plain(text: str) -> bool:
    if not _ONLY_WORDS.fullmatch(text):
        return False
    words = words_of(text, "command")
    return not (words and (words[0] in _NOT_PROGRAMS or _ASSIGNMENT.match(words[0])))
