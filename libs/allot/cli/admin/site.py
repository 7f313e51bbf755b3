"""The commands of `allot site`."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import DryRun, Json, Yes, confirm, connect, print_json, tell
from allot.cli.parsing.declarations import Argument, CommandGroup
from allot.errors import AllotError, RefusedError

if TYPE_CHECKING:
    from allot_protocol.settings.series import SeriesSpec
    from allot_protocol.settings.site import SiteSettings

app = CommandGroup("Show and change the site's settings.")


@app.default
def show_settings(as_json: Json = False) -> None:
    settings = _stored()
    print_json(settings) if as_json else print(_readable(settings), end="")


def _stored() -> "SiteSettings":

    with connect() as client:
        return client.site.settings()


def _stored_series() -> list["SeriesSpec"]:
    """Return the stored price and carbon series, so that a file may name them in the short form of `allot site`."""
    from allot_protocol.settings.series import SeriesSpec

    return [rate for each in _stored().clusters for rate in (each.price, each.carbon) if isinstance(rate, SeriesSpec)]


def _readable(settings: "SiteSettings") -> str:
    from allot_protocol.files.yaml_files import write_yaml
    from allot_protocol.settings.series import shortened

    return write_yaml(shortened(settings.as_written()))


@app.command()
def apply(file: Annotated[Path, Argument(help="A site.yaml.")], yes: Yes = False, dry_run: DryRun = False) -> None:
    """Make the settings equal to a file, showing the difference first.

    What the file leaves out returns to its default. Budgets are applied by `allot budgets apply`.
    """

    from allot_protocol.files.yaml_files import place_of, read_file
    from allot_protocol.settings.site import SiteFile

    wanted = read_file(file, SiteFile, stored_series=_stored_series)
    if wanted.budgets:
        tell(f"The budgets in it are applied separately: allot budgets apply {file}")
    with connect() as client:
        both = (client.site.settings(), wanted)
        before, after = (_readable(settings).splitlines() for settings in both)
        if before == after:
            print("The settings are already like that.")
            return
        print(*difflib.unified_diff(before, after, "now", str(file), lineterm=""), sep="\n", flush=True)
        if dry_run:
            return
        if not yes:
            confirm("Apply these changes?")
        try:
            client.site.apply(wanted)
        except RefusedError as refusal:
            if refusal.status == 413:
                raise AllotError(f"{file} comes to more than 2 MiB with its series. Shorten them.") from None
            where = f"{place_of(file, refusal.field)}: {refusal.field}: " if refusal.field else ""
            raise AllotError(f"{where}{refusal} The old settings stay.") from None
    print("The settings are in effect.")
