"""How declared commands are parsed and completed."""

import os
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner

from allot.cli.parsing.completion import completions
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.cli.parsing.to_click import to_click

app = CommandGroup()


class Colour(StrEnum):
    RED = "red"
    GREEN = "green"


@app.default
def listing(limit: Annotated[int, Option(min=1)] = 5) -> None:
    print("listing", limit)


@app.command(options_first=True)
def paint(
    words: Annotated[list[str], Argument(complete=lambda: [("wall", ""), ("door", "")])],
    colours: Annotated[list[Colour] | None, Option("--colour", "-c")] = None,
    dry: Annotated[bool | None, Option()] = None,
    quick: Annotated[bool, Option("--quick", envvar="QUICK")] = False,
    litres: Annotated[float | None, Option(max=9)] = None,
    plan: Path | None = None,
) -> None:
    print(repr([words, colours, dry, quick, litres, plan]))


@app.command(hidden=True)
def interrupted() -> None:
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("typed", "code", "printed"),
    [
        ("", 0, "listing 5\n"),
        ("paint a --quick", 0, "[['a', '--quick'], None, None, False, None, None]\n"),
        (
            "paint -c red --no-dry --quick --litres 2 --plan p -- -a",
            0,
            "[['-a'], [<Colour.RED: 'red'>], False, True, 2.0, PosixPath('p')]\n",
        ),
        ("--limit 0", 2, "0 is not in the range x>=1"),
        ("--limit x", 2, "'x' is not a valid integer"),
        ("paint", 2, "Missing argument"),
        ("paint -c blue a", 2, "'blue' is not one of 'red', 'green'"),
        ("paint --litres nan a", 2, "'--litres': nan is not a number"),
        ("paint caf\udce9", 2, "has bytes that are not text"),
        ("pain", 2, "Did you mean 'paint'"),
        ("interrupted", 130, ""),
    ],
)
def test_values_arrive_with_their_declared_types_or_are_refused(typed, code, printed):
    result = CliRunner().invoke(to_click(app, "app"), typed.split())
    assert (result.exit_code, printed in result.output if code else printed == result.output) == (code, True), (
        result.output
    )


def test_a_variable_stands_in_for_a_flag():
    assert "True" in CliRunner().invoke(to_click(app, "app"), ["paint", "a"], env={"QUICK": "1"}).output


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("", "paint"),
        ("--limit 3 p", "paint"),
        ("--l", "--limit"),
        ("paint --no", "--no-dry"),
        ("paint --dry -c red --plan p --quick --", "--colour --litres --help"),
        ("paint -c ", "red green"),
        ("paint --colour = g", "green"),
        ("paint --plan ", ""),
        ("paint --quick wall d", "door"),
        ("paint wall --", ""),
        ("paint -- --", ""),
        ("nothing ", ""),
    ],
)
def test_what_is_offered_for_the_last_word(typed, offered):
    *words, begun = typed.split(" ")
    assert [word for word, _ in completions(app, words, begun)] == offered.split()


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("bash", '. ~/.bashrc; COMP_WORDS=(allot sim ru) COMP_CWORD=2; _allot; echo "${COMPREPLY[@]}"'),
        ("zsh", ". ~/.zshrc; _describe() { print -l ${${(P)2}%%:*} }; words=(allot sim ru) CURRENT=3; _allot"),
        ("fish", "complete --do-complete 'allot sim ru' | cut -f1"),
    ],
)
def test_a_shell_completes_with_the_installed_script(tmp_path, shell, script):
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")
    env = {"HOME": str(tmp_path), "SHELL": program, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for _ in range(2):
        subprocess.run(["allot", "--install-completion"], env=env, check=True)
    assert all(path.read_text().count("source") == 1 for path in tmp_path.glob(".*rc"))
    assert subprocess.run([program, "-c", script], env=env, capture_output=True, text=True).stdout == "run\n"
