"""The commands `allot doctor`, `backup`, `restore` and `prune`."""

import json
from pathlib import Path
from typing import Annotated

from allot.cli.admin.daemons import become
from allot.cli.common.options import DryRun, Json, connect, need_the_server_extra, print_json
from allot.cli.common.tables import printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, UnreachableError
from allot_protocol.base.units import readable_size

app = CommandGroup()

_Data = Annotated[
    Path | None, Option(help="As for `allot up`. Or set ALLOT_DATABASE_URL and ALLOT_BLOB_DIR, as for the API.")
]
_Files = Annotated[bool, Option(help="Logs, snapshots, checkpoints and outputs too.")]


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the site, and say how to mend what is wrong. Exits with 1 if a check fails."""

    from allot.client import Client
    from allot.transport.listing import Listing
    from allot_protocol.models.doctor import Finding

    try:
        with Client(patience=0) as client:
            page = client.site.doctor()
    except UnreachableError as error:
        check, remedy = "api", "Start `allot up` or `allot serve api`, or read its log."
        if "database" in str(error):
            check, remedy = "database", "Start it, free its disk, or check ALLOT_DATABASE_URL. The API's log has more."
        page = Listing(items=[Finding(check=check, verdict="failed", detail=str(error), remedy=remedy)])
    if as_json:
        print_json(page)
    for finding in [] if as_json else page.items:
        print(f"{finding.verdict:8}{finding.check:12}{printable(finding.detail)}")
        print(f"{'':20}{printable(finding.remedy)}\n" * bool(finding.remedy), end="")
    raise SystemExit(any(finding.verdict == "failed" for finding in page.items))


@app.command()
def backup(
    file: Annotated[Path, Argument(help="A new .zip file, or a folder to make one in.")],
    data: _Data = None,
    files: _Files = True,
    key: Annotated[bool, Option(help="The key to people's secrets too.")] = True,
    keep: Annotated[
        int | None,
        Option(min=1, help="Copy only files that the folder lacks, and keep this many such backups there."),
    ] = None,
) -> None:
    """Back a site up, while it runs. Each region's files stay in that region. Use this on its server."""
    _keep("backup", file, data, with_files=files, with_key=key, keep=keep)


@app.command()
def restore(
    file: Annotated[Path, Argument(help="From `allot backup`.")],
    data: _Data = None,
    files: _Files = True,
    gap: Annotated[
        bool, Option(help="Skip the ids that were given out after the backup. Needless if the site was stopped.")
    ] = True,
    migrate: Annotated[
        bool, Option(help="Bring it to this release's schema. Not to go back to an earlier one.")
    ] = True,
    without_region: Annotated[list[str] | None, Option(help="Leave this region's files out.")] = None,
    only_region: Annotated[
        list[str] | None, Option(help="Only put back the files that this region's store lacks. The site may run.")
    ] = None,
) -> None:
    """Fill an empty database, SQLite or PostgreSQL, and its stores from a backup of either."""
    if only_region and (without_region or not files):
        raise AllotError("--only-region restores nothing but files. Leave out --without-region and --no-files.")
    regions = {"without_regions": without_region or [], "only_regions": only_region or []}
    _keep("restore", file, data, with_files=files, leaves_gap=gap, migrates=migrate, **regions)


@app.command()
def prune(dry_run: DryRun = False, as_json: Json = False) -> None:
    """Remove now what `retention` in site.yaml no longer keeps. That also happens every hour."""

    with connect() as client:
        pruned = client.site.prune(dry_run=dry_run)
    sizes = ", ".join(f"{readable_size(size)} of {kind}" for kind, size in pruned if size) or "nothing"
    print_json(pruned) if as_json else print(
        f"From the blob store, it {'would remove' if dry_run else 'removed'} {sizes}."
    )


def _keep(action: str, file: Path, data: Path | None, **options: object) -> None:

    need_the_server_extra("sqlmodel")
    paths = {name: path and str(path.expanduser().absolute()) for name, path in {"file": file, "data": data}.items()}
    become("allot_launcher.backups", json.dumps({"action": action, **paths, **options}))
