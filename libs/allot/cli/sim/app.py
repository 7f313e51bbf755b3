"""Joins the simulator's commands into `allot sim`."""

from allot.cli.common.options import new_group
from allot.cli.sim import commands, tune

app = new_group("Replay a workload under Allot's policy and others.", no_args_is_help=True)
app.add_typer(commands.app)
app.add_typer(tune.app)
