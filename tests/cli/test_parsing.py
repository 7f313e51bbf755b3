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

from allot.cli import main
from allot.cli.parsing import shells
from allot.cli.parsing.completion import completions
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.cli.parsing.to_click import to_click
from tests.harness import unavailable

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
        ("bash", '. ~/.bashrc; COMP_LINE="allot sim ru" COMP_POINT=12; _allot allot ru; echo "${COMPREPLY[@]}"'),
        ("zsh", ". ~/.zshrc; _describe() { print -l ${${(P)2}%%:*} }; words=(allot sim ru) CURRENT=3; _allot"),
        ("fish", "complete --do-complete 'allot sim ru' | cut -f1"),
    ],
)
def test_a_shell_completes_with_the_installed_script(tmp_path, shell, script):
    if not (program := shutil.which(shell)):
        unavailable(f"needs {shell}")
    env = {"HOME": str(tmp_path), "SHELL": program, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for _ in range(2):
        subprocess.run(["allot", "--install-completion"], env=env, check=True)
    assert all(path.read_text().count("source") == 1 for path in tmp_path.glob(".*rc"))
    assert subprocess.run([program, "-c", script], env=env, capture_output=True, text=True).stdout == "run\n"


@pytest.mark.parametrize(
    ("line", "part", "offers"),
    [("run --env A=b:c --gpus", "--gpus", "--gpus"), ("run --env A= --gpus", "--gpus", "--gpus"), ("sim ", "", "run")],
)
def test_bash_completes_with_the_typed_program_after_a_value_that_it_splits(line, part, offers):
    program = Path(sys.executable).with_name("allot")
    script = f"""{shells.named("bash").script}
        COMP_LINE="$1 $2 ignored" COMP_POINT=$((${{#1}} + 1 + ${{#2}})); _allot "$1" "$3"; echo "${{COMPREPLY[@]}}"
    """
    printed = subprocess.check_output(["bash", "-c", script, "-", program, line, part], env={"PATH": os.defpath})
    assert offers in printed.decode().split()


def test_a_value_is_completed_after_an_equals_sign():
    assert completions(app, ["paint"], "--colour=r") == [("--colour=red", "")]


def test_a_whole_number_may_be_written_with_a_point():
    assert CliRunner().invoke(to_click(app, "x"), ["--limit", "2.0"]).output == "listing 2\n"
    assert [CliRunner().invoke(to_click(app, "x"), ["--limit", each]).exit_code for each in ("2.5", "0.0")] == [2, 2]


def test_the_flags_of_allot_itself_run_no_command(tmp_path):
    def printed(*words):
        env = {
            "SHELL": "/bin/fish",
            "HOME": str(tmp_path),
            "ZDOTDIR": f"{tmp_path}/z",
            "XDG_CONFIG_HOME": f"{tmp_path}/x",
        }
        result = CliRunner().invoke(to_click(main.app, "allot"), words, env=env)
        assert result.exit_code == 0
        return result.output

    assert printed("--version", "cancel", "12") == printed("--version")
    assert printed("--show-completion", "bash") == shells.named("bash").script
    assert f"for fish is installed in {tmp_path}/x/fish/completions/" in printed("--install-completion")
    assert "for zsh" in printed("--install-completion", "zsh")
    assert "source" in (tmp_path / "z/.zshrc").read_text()
