"""The scripts with which bash, zsh and fish ask `allot` for completions, and the answers that they get."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from allot.cli.parsing.completion import completions
from allot.cli.parsing.declarations import CommandGroup
from allot.errors import AllotError

REQUEST = "_ALLOT_COMPLETE"
"""A shell sets this variable, with the words in COMP_WORDS and the index of the one to complete in COMP_CWORD."""
_LINES = {"complete_bash": "{word}", "complete_described": "{word}\t{description}"}


class Shell(NamedTuple):
    """A shell's script, the file that holds it, and the start-up file that must load that, if it needs one."""

    script: str
    path: str
    start_up_file: str | None


_BASH = r"""_allot() {
    mapfile -t COMPREPLY < <(COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD=$COMP_CWORD _ALLOT_COMPLETE=complete_bash allot)
}
complete -o default -F _allot allot
"""
_ZSH = r"""(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_allot() {
    local -a offers
    offers=(${(f)"$(COMP_WORDS="${words[1,CURRENT]}" COMP_CWORD=$((CURRENT - 1)) \
        _ALLOT_COMPLETE=complete_described allot)"})
    offers=("${(@)offers/$'\t'/:}")
    if (( $#offers )); then _describe allot offers; else _files; fi
}
compdef _allot allot
"""
_FISH = r"""function __allot_offers
    set -l offers (env COMP_WORDS=(commandline -cp | string join ' ') COMP_CWORD=(count (commandline -opc)) \
        _ALLOT_COMPLETE=complete_described allot)
    string join \n -- $offers; test -n "$offers"; or __fish_complete_path (commandline -ct)
end
complete --command allot --no-files --arguments '(__allot_offers)'
"""
_SHELLS = {
    "bash": Shell(_BASH, ".bash_completions/allot.sh", ".bashrc"),
    "zsh": Shell(_ZSH, ".zfunc/_allot", ".zshrc"),
    "fish": Shell(_FISH, ".config/fish/completions/allot.fish", None),
}


def answer(root: CommandGroup) -> None:
    """Print the completions that a shell has asked for, one to a line."""
    line, typed, index = _LINES.get(os.environ[REQUEST]), os.environ.get("COMP_WORDS", ""), os.environ.get("COMP_CWORD")
    if not (line and index and index.isdecimal()):
        raise AllotError("Your shell's completion script does not fit this Allot. Run `allot --install-completion`.")
    try:
        words = shlex.split(typed)
    except ValueError:  # A quotation is still open.
        words = typed.split()
    begun = words[int(index)] if int(index) < len(words) else ""
    for word, description in completions(root, words[1 : int(index)], begun):
        print(line.format(word=word, description=" ".join(description.split())))


def users_shell() -> Shell:
    """Return the shell that SHELL names."""
    if (name := Path(os.environ.get("SHELL", "")).name) not in _SHELLS:
        raise AllotError(f"There is no completion for the shell {name!r}. Set SHELL to bash, zsh or fish.")
    return _SHELLS[name]


def install(shell: Shell) -> Path:
    """Write a shell's script below the home folder, have the shell load it at its start, and return its path."""
    path = Path.home() / shell.path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(shell.script)
        if shell.start_up_file:
            with (Path.home() / shell.start_up_file).open("a+b") as file:
                file.seek(0)
                if os.fsencode(path) not in file.read():
                    file.write(os.fsencode(f"\nsource {shlex.quote(str(path))}\n"))
    except OSError as error:
        remedy = "`allot --show-completion` prints the script, for you to install."
        raise AllotError(f"Cannot write {error.filename}: {error.strerror}. {remedy}") from None
    return path
