"""The commands of `allot secrets`."""

import sys
from typing import Annotated

from allot.cli.common.options import Json, connect, print_json, tell
from allot.cli.common.tables import local_time, print_table
from allot.cli.parsing.declarations import Argument, CommandGroup
from allot.errors import AllotError

app = CommandGroup("List your secrets, set one or remove one. A job gets one with --secret NAME.")

_Name = Annotated[str, Argument(help="Also the variable that a job finds it in.")]


@app.default
def list_secrets(as_json: Json = False) -> None:

    with connect() as client:
        page = client.secret_details()
    if as_json:
        return print_json(page)
    if not page.items:
        return tell("No secrets. Store one with `allot secrets set NAME`.")
    return print_table(["NAME", "SET"], ([each.name, local_time(each.set_at)] for each in page.items))


@app.command("set")
def set_secret(name: _Name) -> None:
    """Store a secret. Its value is asked for, or read from standard input, so that no shell's history has it."""
    import getpass

    from allot_protocol.files.text_files import decode

    if "=" in name:
        raise AllotError("Give only the name. The value is asked for, or read from standard input.")
    if sys.stdin.isatty():
        value = getpass.getpass(f"Value of {name}: ")
    else:
        value = decode(sys.stdin.buffer.read(2**20), "standard input")
        value = value.rstrip("\r\n") if len(value.splitlines()) == 1 else value
    with connect() as client:
        client.set_secret(name, value)
    print(f"{name} is stored. Give it to a job with --secret {name}.")


@app.command()
def remove(name: _Name) -> None:
    """Remove a secret."""

    with connect() as client:
        client.remove_secret(name)
    print(f"{name} is removed.")
