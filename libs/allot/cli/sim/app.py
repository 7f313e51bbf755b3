"""Joins the simulator's commands into `allot sim`."""

from allot.cli.parsing.declarations import CommandGroup
from allot.cli.sim import commands, tune

app = CommandGroup("Replay a workload under Allot's policy and others.")
app.include(commands.app)
app.include(tune.app)
