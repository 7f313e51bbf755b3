"""The options that several of the commands which report or control have in common."""

from allot.cli.slurm.common.options import Option, hint, honoured, refused
from allot.cli.slurm.values.numbers import count

CLUSTERS = honoured("-M, --clusters, --cluster=NAMES", "Must be the site's own name, or `all`.")
ITERATE = honoured("-i, --iterate=SECONDS", "Prints the report again and again, at this interval.", read=count)
FEDERATION = (hint("--federation", "There is one site."), hint("--local", "There is one site."))
SIBLING = hint("--sibling", "There is one site.")
PARTITIONS_SHOWN = (hint("-a, --all", "No partition is hidden."), hint("--hide", "No partition is hidden."))
AUTOCOMPLETE = refused("--autocomplete=WORD", "Use --help.", since="23.02")


def as_data(nearest: str, since: str | None = None) -> tuple[Option, Option]:
    """Declare `--json` and `--yaml`, whose form changes with each release of Slurm."""
    note = f"Use {nearest}."
    return refused("--json[=PARSER]", note, since=since), refused("--yaml[=PARSER]", note, since=since)
