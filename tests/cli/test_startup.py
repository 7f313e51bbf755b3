"""What the command line imports, which is nearly all of the time that a command takes."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import allot.cli
from allot.cli.commands import COMMANDS, SECTIONS
from allot.cli.main import app
from allot.cli.parsing.declarations import CommandGroup
from allot.cli.parsing.to_click import to_click

LIBRARIES = {"click", "platformdirs"}
OWN = (
    *(
        "allot.",
        "allot_core.api.units",
        "allot_core.base",
        "allot_ensemble.errors",
        "allot_protocol.base",
        "allot_protocol.views",
    ),
    *(
        "allot_protocol.job_fields",
        "allot_protocol.slurm.fields",
        "allot_protocol.runtime",
        "allot_protocol.files.text_files",
    ),
)
SLOW = {"asyncio", "allot.resources", "allot.snapshots", "allot.cli.admin", "allot.cli.budgets", "allot.cli.sim"}
PROGRAM = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr))
from allot.cli.main import main
main()
"""


def run(person, *arguments, completing=None):
    """Returns what a command prints, and what it imports that is not allowed to the everyday commands."""
    env = person.env
    if completing:
        env = env | {
            "_ALLOT_COMPLETE": "complete_bash",
            "COMP_WORDS": completing,
            "COMP_CWORD": str(completing.count(" ")),
        }
    command = [sys.executable, "-c", PROGRAM, *arguments]
    result = subprocess.run(command, env=env, cwd="/", input="", capture_output=True, text=True, check=True)
    loaded = set(result.stderr.splitlines()[-1].split())
    foreign = {name for name in loaded if name.partition(".")[0] not in {*sys.stdlib_module_names, *LIBRARIES}}
    unlisted = {name for name in foreign if not any(name.startswith(own) or own.startswith(f"{name}.") for own in OWN)}
    return result.stdout, {name for name in unlisted if not name.startswith("_")} | (loaded & SLOW), loaded


@pytest.mark.slow
def test_the_everyday_commands_import_only_what_is_quick(member):
    waiting = member.submit("true", clusters=["planned"])
    assert run(member, "run", "--scratch", "--gpus", "1", "--name", "a", "--", "echo", "hello")[:2] == (
        "hello\n",
        set(),
    )
    ended = member.get("/jobs", owner=member.name)["items"][0]["id"]
    assert run(member, "logs", ended)[:2] == ("hello\n", set())
    assert run(member, completing="allot why ")[:2] == (f"{ended}\n{waiting}\n", set())
    for arguments in (["jobs"], ["jobs", "--json"], ["why", waiting], ["cancel", waiting]):
        printed, unwanted, _ = run(member, *arguments)
        assert (waiting in printed, unwanted) == (True, set()), arguments


def test_help_and_the_completion_of_commands_import_no_command(member):
    (text, *helped), (names, *completed) = run(member, "--help"), run(member, completing="allot jo")
    for unwanted, loaded in (helped, completed):
        assert (unwanted, loaded & {"allot.cli.jobs", "allot.client"}) == (set(), set())
    assert [line.rstrip(":") for line in text.splitlines() if line.endswith(":")] == ["Options", *SECTIONS]
    assert names == "jobs\njoin\n"
    flags, unwanted, loaded = run(member, completing="allot run --gp")
    assert (flags, unwanted, loaded & {"click", "allot.client"}) == ("--gpus\n--gpu-type\n", set(), set())
    assert "Did you mean 'jobs'" in member.cli("jbos").stderr


def test_every_command_that_is_defined_is_listed_and_loads():
    def functions(declared):
        to_click(declared, "name")
        return set().union(*map(functions, declared.commands.values())) if is_group(declared) else {declared.function}

    def is_group(each):
        return isinstance(each, CommandGroup)

    listed = set().union(*(functions(app.find(name)) for name in COMMANDS))
    names = (each.name for each in pkgutil.walk_packages(allot.cli.__path__, "allot.cli."))
    modules = (importlib.import_module(name) for name in names if not name.endswith("__main__"))
    assert (
        set().union(*(functions(each) for module in modules for each in vars(module).values() if is_group(each)))
        == listed
    )
    assert len(COMMANDS) == sum(map(len, SECTIONS.values())), "a command is in two sections"


@pytest.mark.parametrize("name", ["nodes", "budgets", "sim"])
def test_the_help_of_other_commands_needs_no_slow_library_either(member, name):
    assert not run(member, name, "--help")[2] & {"httpx", "pydantic", "rich", "redis", "yaml"}
