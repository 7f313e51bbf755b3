"""The scripts with which bash, zsh and fish ask `allot` for completions, and the answers that they get."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from allot.cli.parsing.completion import completions
from allot.cli.parsing.declarations import CommandGroup
from allot.errors import AllotError

REQUEST = "_ALLOT_COMPLETE"
"""A shell sets this variable, with the words in COMP_WORDS and the index of the one to complete in COMP_CWORD.

That is `last` if COMP_WORDS is the line up to the cursor. COMP_PART is then the end of the word that gets replaced.
"""
_LINES = {"complete_bash": "{word}", "complete_described": "{word}\t{description}"}


class Shell(NamedTuple):
    """A shell's script, the file that holds it, and the start-up file that must load that, if it needs one.

    Both files are in the folder that `variable` names, or else in `folder` below the home folder.
    """

    name: str
    script: str
    path: str
    start_up_file: str | None
    variable: str = "HOME"
    folder: str = ""


_BASH = r"""_allot() {
    # Bash's own words are split at every = and : as well.
    mapfile -t COMPREPLY < <(env COMP_WORDS="${COMP_LINE:0:COMP_POINT}" COMP_CWORD=last COMP_PART="$2" \
        _ALLOT_COMPLETE=complete_bash "${1/#\~/$HOME}")
}
complete -o default -F _allot allot
"""
_ZSH = r"""(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_allot() {
    local -a offers
    offers=(${(f)"$(COMP_WORDS="${words[1,CURRENT]}" COMP_CWORD=$((CURRENT - 1)) \
        _ALLOT_COMPLETE=complete_described ${~words[1]})"})
    offers=("${(@)offers/$'\t'/:}")
    if (( $#offers )); then _describe allot offers; else _files; fi
}
compdef _allot allot
"""
_FISH = r"""function __allot_offers
    set -l program (string replace -r '^~' $HOME -- (commandline -opc)[1])
    set -l offers (env COMP_WORDS=(commandline -cp | string join ' ') COMP_CWORD=(count (commandline -opc)) \
        _ALLOT_COMPLETE=complete_described $program)
    string join \n -- $offers; test -n "$offers"; or __fish_complete_path (commandline -ct)
end
complete --command allot --no-files --arguments '(__allot_offers)'
"""
_SHELLS = {
    "bash": Shell("bash", _BASH, ".bash_completions/allot.sh", ".bashrc"),
    "zsh": Shell("zsh", _ZSH, ".zfunc/_allot", ".zshrc", "ZDOTDIR"),
    "fish": Shell("fish", _FISH, "fish/completions/allot.fish", None, "XDG_CONFIG_HOME", ".config"),
}


def answer(root: CommandGroup) -> None:
    """Print the completions that a shell has asked for, one to a line."""
    line, typed, index = _LINES.get(os.environ[REQUEST]), os.environ.get("COMP_WORDS", ""), os.environ.get("COMP_CWORD")
    if not (line and index and (index == "last" or index.isdecimal())):
        raise AllotError("Your shell's completion script does not fit this Allot. Run `allot --install-completion`.")
    typed += "\0" * (index == "last")  # This makes a word even where none is begun.
    try:
        words = shlex.split(typed)
    except ValueError:  # A quotation is still open.
        words = typed.split()
    place = len(words) - 1 if index == "last" else int(index)
    begun = words[place].removesuffix("\0") if place < len(words) else ""
    part = os.environ.get("COMP_PART", begun)
    kept = len(begun) - len(part) if begun.endswith(part) else 0
    for word, description in completions(root, words[1:place], begun):
        print(line.format(word=word[kept:], description=" ".join(description.split())))


def named(name: str) -> Shell:
    """Return the shell of this name, or with an empty one the shell that SHELL names."""
    if (name := Path(name or os.environ.get("SHELL", "")).name) not in _SHELLS:
        raise AllotError(f"There is no completion for the shell {name!r}. Name bash, zsh or fish after the flag.")
    return _SHELLS[name]


def install(shell: Shell) -> Path:
    """Write a shell's script among its own files, have the shell load it at its start, and return its path."""
    folder = Path(os.environ.get(shell.variable) or Path.home() / shell.folder).absolute()
    path = folder / shell.path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(shell.script)
        if shell.start_up_file:
            with (folder / shell.start_up_file).open("a+b") as file:
                file.seek(0)
                if os.fsencode(path) not in file.read():
                    file.write(os.fsencode(f"\nsource {shlex.quote(str(path))}\n"))
    except OSError as error:
        remedy = "`allot --show-completion` prints the script, for you to install."
        raise AllotError(f"Cannot write {error.filename}: {error.strerror}. {remedy}") from None
    return path
