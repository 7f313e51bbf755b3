"""allot site"""

from pathlib import Path
from typing import Annotated

import typer

from allot.cli.options import DryRun, Json, Yes, confirm, connect, new_group, print_json, read, tell
from allot.errors import AllotError, RefusedError

app = new_group("Show and change the site's settings.", invoke_without_command=True)


@app.callback()
def show_settings(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    from allot_protocol.site import SiteSettings
    from allot_protocol.yaml_files import write_yaml

    with connect() as api:
        settings = api.call(SiteSettings, "GET", "/site")
    print_json(settings) if as_json else print(write_yaml(settings.as_written()), end="")


@app.command()
def apply(
    file: Annotated[Path, typer.Argument(help="A site.yaml.")], yes: Yes = False, dry_run: DryRun = False
) -> None:
    """Make the settings equal to a file, showing the difference first.

    What the file leaves out returns to its default. Budgets are applied by `allot budgets apply`.
    """
    import difflib

    from allot_protocol.site import SiteFile, SiteSettings
    from allot_protocol.yaml_files import place_of, write_yaml

    wanted = read(file, SiteFile)
    if wanted.budgets:
        tell(f"The budgets in it are applied separately: allot budgets apply {file}")
    with connect() as api:
        both = (api.call(SiteSettings, "GET", "/site"), wanted)
        before, after = (write_yaml(settings.as_written()).splitlines() for settings in both)
        if before == after:
            print("The settings are already like that.")
            return
        print(*difflib.unified_diff(before, after, "now", str(file), lineterm=""), sep="\n", flush=True)
        if dry_run:
            return
        if not yes:
            confirm("Apply these changes?")
        try:
            api.request("PUT", "/site", wanted.as_written())
        except RefusedError as refusal:
            where = f"{place_of(file, refusal.field)}: {refusal.field}: " if refusal.field else ""
            raise AllotError(f"{where}{refusal} The old settings stay.") from None
    print("The settings are in effect.")
