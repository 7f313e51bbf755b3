"""Fills `{name}` placeholders in the commands of sweeps and ensembles.

A value stays inside the word that it is put in.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w-]*\})\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")
"""Doubled braces stand for single ones."""
_FORMATTED = re.compile(r"(?<![${])\{([A-Za-z_][\w-]*)[:!][^{} ]*\}")
_VARIABLE = re.compile(r"ALLOT_PARAM_\w*", re.ASCII)
_MOST_COMPARED = 100
"""The most unknown names in braces to check for a misspelling, since that check is slow."""
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_TAKES_A_SCRIPT = re.compile(r"-(?=.*c)[a-zA-Z]+")
_TAKES_A_NAME = re.compile(r"[-+](?=.*[oO])[a-zA-Z]+")
"""Matches a shell's option that takes a name, as in `-o pipefail`."""
_PLAIN_IN_A_SHELL = re.compile(r"[\w@%+=:,./-]*")


class TemplateError(Exception):
    """A template cannot be filled in. The arguments are the cause and the remedy."""


class Expansion:
    """Tells how long some texts become when they are filled in, without filling them in."""

    def __init__(self, texts: Sequence[str], names: Sequence[str]) -> None:
        found = placeholders("\n".join(texts))
        uses, known = Counter[str](), {*map(variable_of, names)}
        for name, times in found.items():
            uses[variable_of(name)] += times
        self.uses = [uses[variable_of(name)] for name in names]
        """How often each parameter is filled in."""
        self.written = sum(map(len, texts)) + len(texts)
        replaced = sum((len(name) + 2) * times for name, times in found.items() if variable_of(name) in known)
        self.fixed = sum(map(len, texts)) - replaced

    def added_by(self, values: Iterable[str], first: int = 0) -> int:
        """Returns the length that these values add, for the parameters from number `first` on.

        Each is also given once, as a variable.
        """
        return sum((uses + 1) * len(value) for uses, value in zip(self.uses[first:], values, strict=False))

    def check(self, added: int, longest: int) -> None:
        if (length := self.fixed + added) > longest:
            cause = f"with its parameters the command takes {length:,} characters, and may have {longest:,}"
            raise TemplateError(cause, "Put the data in a file.")


def variable_of(parameter: str) -> str:
    """Returns the name of the environment variable that holds a parameter."""
    return f"ALLOT_PARAM_{parameter.upper().replace('-', '_')}"


def filled_in(text: str, member: dict[str, str]) -> str:
    """Returns the text with its placeholders replaced. `member` has the values, by the names of their variables."""

    def value(found: re.Match[str]) -> str:
        return found[1] or member.get(variable_of(found[2]), found[0])

    return _PLACEHOLDER.sub(value, text) if "{" in text else text


def check_placeholders(text: str, names: Sequence[str]) -> None:
    """Refuses braces around an unknown name if they look like a mistake. Any others are left as they are."""
    from allot_protocol.base.fields import did_you_mean

    known, named = {variable_of(name): name for name in names}, placeholders(text)
    mentioned = {*map(variable_of, named), *_VARIABLE.findall(text)}
    unused = [name for variable, name in known.items() if variable not in mentioned]
    for name in [name for name in named if variable_of(name) not in known][:_MOST_COMPARED]:
        if (hint := did_you_mean(name, names, cutoff=0.75)) or unused:
            hint = hint or f"Nothing names {unused[0]}. "
            raise TemplateError(f"there is no parameter {name}", f"{hint}For plain braces, write {{{{{name}}}}}.")
    for found in (found for found in _FORMATTED.finditer(text) if variable_of(found[1]) in known):
        raise TemplateError(f"{found[0]} has a format, and values are text", f"Write {{{found[1]}}}.")


def unused_parameters(names: Sequence[str], texts: Iterable[str], scripts: Iterable[str] = ()) -> list[str]:
    """Returns the parameters that no text names, in braces or by their variables, and that no script reads.

    Code that has only the variables' common prefix is taken to read them all.
    """
    text = "\n".join(texts)
    used = {*map(variable_of, placeholders(text))}
    used.update(variable for code in itertools.chain([text], scripts) for variable in _VARIABLE.findall(code))
    return [] if variable_of("") in used else [name for name in names if variable_of(name) not in used]


def names_in_a_script(command: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the parameters that the first shell in the command would read as part of its script."""
    words = list(itertools.dropwhile(lambda word: word.rpartition("/")[2] not in _SHELLS, command))
    after_flag = list(itertools.dropwhile(lambda word: not _TAKES_A_SCRIPT.fullmatch(word), words))
    pairs = itertools.pairwise(after_flag)
    script = next(
        (word for flag, word in pairs if not (word.startswith(("-", "+")) or _TAKES_A_NAME.fullmatch(flag))), ""
    )
    used = {*map(variable_of, placeholders(script))}
    return [name for name in names if variable_of(name) in used]


def check_is_plain_to_a_shell(name: str, value: str) -> None:
    if not _PLAIN_IN_A_SHELL.fullmatch(value):
        remedy = f'Write "${variable_of(name)}" in the place of {{{name}}}.'
        raise TemplateError(f"the shell would read {value[:40]!r} as code", remedy)


def placeholders(text: str) -> Counter[str]:
    """Counts how often each name stands in braces."""
    return Counter({name: times for (_, name), times in Counter(_PLACEHOLDER.findall(text)).items() if name})
