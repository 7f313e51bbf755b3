import os
import sys
from typing import Annotated

import typer

from allot.cli.admin import clusters, join, login, maintenance, nodes, people, rollouts, services, site, upkeep
from allot.cli.budgets import bookings, tree, usage
from allot.cli.common.options import new_group
from allot.cli.ensemble import commands as ensembles
from allot.cli.jobs import fetch, forecasts, groups, logs, manage, retry, secrets, submit
from allot.cli.sessions import commands as sessions
from allot.cli.sim import commands as sim
from allot.cli.sim import tune
from allot.errors import AllotError
from allot_ensemble.errors import EnsembleError
from allot_protocol.files.text_files import FileError, print_anything

app = new_group("Share GPU clusters by time budgets.", no_args_is_help=True, add_completion=True)
for commands in (submit, manage, logs, retry, forecasts, fetch, groups, sessions):
    app.add_typer(commands.app)
for commands in (clusters, usage, services, join, upkeep, login, people):
    app.add_typer(commands.app)
app.add_typer(sessions.session, name="session")
app.add_typer(ensembles.app, name="ensemble")
app.add_typer(secrets.app, name="secrets")
app.add_typer(tree.app, name="budgets")
app.add_typer(bookings.app, name="bookings")
app.add_typer(bookings.service, name="service")
nodes.app.add_typer(rollouts.app)
app.add_typer(nodes.app, name="nodes")
app.add_typer(maintenance.app, name="maintenance")
app.add_typer(people.users, name="users")
app.add_typer(people.tokens, name="tokens")
app.add_typer(site.app, name="site")
sim.app.add_typer(tune.app)
app.add_typer(sim.app, name="sim")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"allot {version('allot-scheduler')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # httpx's own command line is optional, and half of the time that it takes to import.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    print_anything()
    try:
        app(prog_name="allot")
    except (AllotError, EnsembleError, FileError) as error:
        sys.exit(f"allot: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
