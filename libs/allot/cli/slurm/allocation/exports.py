"""Reads `--export`, and works out which variables a job or a step is given."""

import contextlib
import os
import pwd
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from allot.cli.slurm.common.command_line import is_text
from allot.cli.slurm.common.session import SlurmError, tell
from allot_protocol.runtime.inherited_env import check_is_passable, inheritable, is_a_key
from allot_protocol.runtime.launchers import is_launcher_variable
from allot_protocol.slurm.nested_jobs import describes_a_job, without_node_variables

_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
_PLAIN_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]{0,254}")
_SETTING = re.compile("(SLURM|SBATCH|SRUN|SALLOC)_.*(?<!SLURM_JWT)|TERM|COLORTERM")
_FLAG = re.compile("--exp(?:o|or|ort)?")
_WORD, _GAP = r"""(?:"[^"]*"|'[^']*'|\S)++""", r"(?:[ \t]|\\\n)++"
_COMMAND, _MAY_TAKE_A_VALUE = re.compile("srun|sbatch|salloc"), re.compile("--[a-z-]+|-[A-Za-z]+")
_OPTIONS_IN_A_TEXT = re.compile(
    rf"\b(?:{_COMMAND.pattern})(?:{_GAP}(?:(?:{_MAY_TAKE_A_VALUE.pattern}){_GAP}(?!-)|(?=[-$])){_WORD})+"
)
_EXPORT_IN_A_TEXT = re.compile(rf"({_FLAG.pattern}[= ]+)({_WORD})")
_FOLDERS = ("TMPDIR", "TMP", "TEMP")
"""A node drops these from an inherited environment if it lacks the folder, which a script may be about to make."""
_SET_FOR_EACH_JOB = re.compile("CUDA_VISIBLE_DEVICES|ALLOT_(ATTEMPT|CHECKPOINT_DIR|JOB_ID|REPLICAS?)")


class Export(NamedTuple):
    """What `--export` says."""

    everything: bool
    named: dict[str, str | None]
    """The variables that it names, with None for one that keeps its value."""
    wants_login: bool
    """Whether the variables of a fresh login go beneath the named ones, as they do unless it says ALL or NIL."""
    before_all: frozenset[str] = frozenset()
    """The names that come before ALL, for which a value in the environment wins."""


def parse_export(text: str) -> Export:
    """Parse a list such as `ALL,SEED=3` or `HOME,EDITOR`. A comma between quotes belongs to a value."""
    named: dict[str, str | None] = {}
    words: dict[str, frozenset[str]] = {}
    for entry in _ENTRY.findall(text):
        name, equals, value = entry.partition("=")
        if not name.strip():
            raise ValueError("a value has no name: write it like ALL,SEED=3")
        if not equals and name.strip().upper() in ("ALL", "NONE", "NIL"):
            words[name.strip().upper()] = frozenset(named)
        else:
            named[name.strip()] = value if equals else None
    return Export("ALL" in words, named, not words.keys() & {"ALL", "NIL"}, words.get("ALL", frozenset()))


def names_only(text: str) -> str:
    """Return a list for `--export` without its values, which may be secrets. It passes on the same variables."""
    return ",".join(entry.partition("=")[0] for entry in _ENTRY.findall(text))


def without_values(words: Iterable[str]) -> list[str]:
    """Return a command line with only names in the `--export` of each of Slurm's commands that it runs.

    Their options end at the first word that can be no option's value, so the program's own arguments stay.
    """
    shown: list[str] = []
    in_options = False
    for word in words:
        flag, equals, text = word.partition("=")
        in_options = in_options and bool(word.startswith("-") or _MAY_TAKE_A_VALUE.fullmatch(shown[-1]))
        if in_options and _FLAG.fullmatch(shown[-1]):
            shown.append(names_only(word))
        elif in_options and _FLAG.fullmatch(flag):
            shown.append(flag + equals + names_only(text))
        else:
            shown.append(_OPTIONS_IN_A_TEXT.sub(_options_without_values, word))
        in_options |= bool(_COMMAND.fullmatch(word.rpartition("/")[2]))
    return [word.encode(errors="replace").decode() for word in shown]


def _options_without_values(options: re.Match[str]) -> str:
    return _EXPORT_IN_A_TEXT.sub(lambda found: found[1] + names_only(found[2].strip("'\"")), options[0])


def exported(export: Export | None, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to pass on, which always include the SLURM_* ones. None stands for ALL."""
    everything = export is None or export.everything
    portable = without_node_variables(environ)
    kept = {name: value for name, value in portable.items() if everything or name.startswith("SLURM_")}
    return kept | _named(export, environ)


def environment_fields(
    export: Export | None, environ: Mapping[str, str], beneath: Mapping[str, str] | None = None
) -> dict[str, dict[str, str]]:
    """Return a job's `inherited_env` and `env`.

    The first is kept like a secret, and takes nothing that describes a host or a job. So the second holds such
    variables if they were named and are no keys, and the settings of Slurm's commands and of launchers.
    """
    variables = _only_text({**(beneath or {}), **exported(export, environ)})
    named, hidden = _named(export, environ), inheritable(variables)
    if taken := sorted(filter(_SET_FOR_EACH_JOB.fullmatch, named)):
        tell(f"warning: --export does not pass on {', '.join(taken)}, which Allot sets for each job.")
    if keys := sorted(name for name, value in named.items() if name not in hidden and is_a_key(name, value)):
        tell(f"warning: --export does not pass on {', '.join(keys)}, which would be stored unsealed. Rename it.")
    shown = {
        name: value
        for name, value in variables.items()
        if (name in named or _is_a_setting(name, value, environ))
        and _PLAIN_NAME.fullmatch(name)
        and not (name in taken or name in keys or (name in hidden and not (name in named and name in _FOLDERS)))
    }
    try:
        return {"inherited_env": check_is_passable(hidden), "env": shown}
    except ValueError as error:
        cause = str(error).replace("pass on none with --clean-env", "name those to pass on with --export")
        raise SlurmError(f"Your environment cannot be passed on, since {cause}.") from None


def passed_unsealed(export: Export | None, hidden: Mapping[str, str]) -> dict[str, str]:
    """Return what a job still gets on a site that cannot seal its environment: PATH, and what is named and no key."""
    names = filter(_PLAIN_NAME.fullmatch, ("PATH", *(export.named if export else ())))
    return {name: hidden[name] for name in names if name in hidden and not is_a_key(name, hidden[name])}


def _named(export: Export | None, environ: Mapping[str, str]) -> dict[str, str]:
    if export is None:
        return {}
    assigned = {name: value for name, value in export.named.items() if value is not None}
    kept = (name for name in export.named if name not in assigned or name in export.before_all)
    return assigned | {name: environ[name] for name in kept if name in environ}


def _is_a_setting(name: str, value: str, environ: Mapping[str, str]) -> bool:
    """Return whether a user has set a variable on purpose, though `allot run` would leave it behind."""
    if name == "HOME":
        with contextlib.suppress(KeyError):
            return value != pwd.getpwuid(os.getuid()).pw_dir
        return False
    if is_launcher_variable(name):
        is_in_native_job = "ALLOT_JOB_ID" in environ and "SLURM_JOB_ID" not in environ
        return not (is_in_native_job or name.startswith(("ALLOT_", "PMI_", "PMIX_", "OMPI_")))
    return bool(_SETTING.fullmatch(name) and not (describes_a_job(name) or is_a_key(name, value)))


def _only_text(variables: dict[str, str]) -> dict[str, str]:
    if raw := [name for name, value in variables.items() if not is_text(name + value)]:
        tell(f"warning: {', '.join(map(ascii, raw))} is not UTF-8, and so is not passed on.")
    return {name: value for name, value in variables.items() if name not in raw}
