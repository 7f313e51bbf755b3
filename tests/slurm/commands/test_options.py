"""The declarations of all ten commands are complete and true, and the commands import only what is quick."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import allot.cli.slurm
from allot.cli.slurm.common.help_text import full_help, usage
from allot.cli.slurm.common.options import Support
from allot.cli.slurm.main import module_of
from allot.cli.slurm.programs import PROGRAMS
from allot_docs.reference.slurm_options import markdown

IN_THE_MANUAL = {
    name: flags for name, *flags in map(str.split, Path(__file__).with_name("options.txt").read_text().splitlines())
}
COMMANDS = [module_of(name).COMMAND for name in PROGRAMS]
ROOT = Path(allot.cli.slurm.__file__).parent
each_command = pytest.mark.parametrize("command", COMMANDS, ids=list(PROGRAMS))


@each_command
def test_every_option_in_the_manual_is_known(command):
    known = {f"--{name}" for name in command.by_name} | {f"-{letter}" for letter in command.by_letter}
    known |= {f"--{name}=" for name, option in command.by_name.items() if option.takes_value}
    assert len(IN_THE_MANUAL[command.name]) > 10
    assert [flag for flag in IN_THE_MANUAL[command.name] if flag not in known] == []


@each_command
def test_no_spelling_has_two_meanings_and_each_variable_has_an_option(command):
    spellings = Counter(each for option in command.options.values() for each in (*option.names, *option.letters))
    assert [each for each, uses in spellings.items() if uses > 1] == []
    assert set(command.variables.values()) - command.options.keys() == set()


def names_read_by(module):
    """Returns the strings in a command's module and in all that it imports, but for lists of variables."""
    names, seen, left = set(), set(), [ROOT / "main.py", Path(module.__file__)]
    while left:
        if (path := left.pop()) in seen or not path.is_file():
            continue
        seen.add(path)
        nodes = [ast.parse(path.read_text())]
        while nodes:
            node = nodes.pop()
            if isinstance(node, ast.ImportFrom) and node.module.startswith("allot.cli.slurm"):
                base = ROOT.joinpath(*node.module.split(".")[3:])
                left += [base.with_suffix(".py"), *(base / f"{alias.name}.py" for alias in node.names)]
            elif isinstance(node, ast.Constant):
                names.add(node.value)
            elif not lists_variables(node):
                nodes += ast.iter_child_nodes(node)
    return names


def lists_variables(node):
    if isinstance(node, ast.Assign):
        return any(word in ast.unparse(node.targets[0]) for word in ("_NAMED_", "VARIABLES"))
    return isinstance(node, ast.keyword) and node.arg == "variables"


@each_command
def test_every_option_that_is_called_honoured_is_read(command):
    honoured = {name for name, option in command.options.items() if option.support is Support.HONOURED}
    assert honoured - names_read_by(module_of(command.name)) == set()


def test_help_and_the_reference_have_every_option_with_a_sentence():
    page = markdown()
    for command in COMMANDS:
        text = full_help(command)
        assert usage(command).startswith(f"Usage: {command.name} ")
        for option in command.options.values():
            assert (option.written in text, f"`{option.written}`" in page, option.note[-1]) == (True, True, ".")


@pytest.mark.parametrize(
    ("names", "libraries"),
    [(PROGRAMS.keys() - {"srun", "salloc"}, set()), ({"srun", "salloc"}, {"msgspec", "typing_extensions"})],
)
def test_the_commands_import_only_what_is_quick(names, libraries):
    program = """
import sys
before = set(sys.modules)
from allot.cli.slurm.main import module_of
for name in sys.argv[1:]:
    module_of(name)
from allot.cli.slurm.common.session import connect
connect()
print(*sys.modules.keys() - before)
"""
    site = {"ALLOT_URL": "http://127.0.0.1", "ALLOT_TOKEN": "unused"}
    done = subprocess.run([sys.executable, "-c", program, *names], env=site, capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    packages = {name.partition(".")[0] for name in loaded if not name.startswith("_")} - sys.stdlib_module_names
    assert packages - {"platformdirs", *libraries} == {"allot", "allot_core", "allot_protocol"}
    assert (
        loaded & {"asyncio", "allot.cli.parsing", "allot.cli.jobs", "allot.snapshots", "allot_protocol.jobs"} == set()
    )
