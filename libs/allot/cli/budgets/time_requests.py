"""The commands `allot budgets ask`, `requests`, `approve` and `decline`."""

from typing import Annotated

from allot.cli.budgets.edits import LAST_NUMBER, Preview, Until, report
from allot.cli.common.options import DryRun, Json, Yes, confirm, connect, moment, print_json, tell
from allot.cli.common.tables import local_time, print_table
from allot.cli.parsing.declarations import Argument, CommandGroup, Option

app = CommandGroup()

_SHARES_SHOWN = 10
_Request = Annotated[int, Argument(metavar="REQUEST", min=1, max=LAST_NUMBER)]
_Word = Annotated[str, Option("--note", "-m", help="A word to whoever asked.")]


@app.command()
def ask(
    path: Annotated[str, Argument(metavar="PATH")],
    gpus: Annotated[float, Option(help="What its share should come to, in all.")],
    reason: Annotated[str, Option("--reason", "-m")],
    until: Until = None,
    cluster: Annotated[str | None, Option(help="The site's first by default.")] = None,
    as_json: Json = False,
) -> None:
    """Ask a manager for more GPU time."""

    end = moment(until) if until else None
    with connect() as client:
        asked = client.time_requests.ask(path, gpus, reason, cluster=cluster, until=end)
    waits = f"Request {asked.id} waits for {' or '.join([*asked.deciders[:5], 'an admin'])}."
    print_json(asked) if as_json else print(waits)


@app.command()
def requests(
    everything: Annotated[bool, Option("--all", "-a", help="Also those that were answered.")] = False,
    limit: Annotated[int, Option(min=1)] = 50,
    as_json: Json = False,
) -> None:
    """List the open requests for more time."""

    with connect() as client:
        page = client.time_requests.list(limit, answered=everything)
    rows = (
        [
            r.id,
            r.requester,
            r.budget,
            f"{r.gpus_now:g}",
            f"{r.gpus:g}",
            local_time(r.until),
            r.reason,
            r.state,
            " ".join(filter(None, [r.answer, r.message])) or None,
        ]
        for r in page.items
    )
    if as_json:
        print_json(page)
    elif page.items:
        print_table(["ID>", "BY", "BUDGET", "HAS>", "ASKS>", "UNTIL", "REASON", "STATE", "ANSWER"], rows)
    else:
        tell("No request is open.")


@app.command()
def approve(
    request: _Request,
    note: _Word = "",
    yes: Yes = False,
    dry_run: DryRun = False,
    preview: Preview = False,
    as_json: Json = False,
) -> None:
    """Grant a request, at the expense of its budget's siblings. It asks first if that leaves a grant short."""

    say = tell if as_json else print
    with connect() as client:
        result = client.time_requests.approve(request, note=note, dry_run=True, preview=preview)
        shown = [str(change) for change in result.shares[: len(result.cuts) + _SHARES_SHOWN]]
        more = (
            [f"And {len(result.shares) - len(shown):,} more, which --json lists."]
            if result.shares[len(shown) :]
            else []
        )
        say("\n".join([*result.differences, *shown, *more]))
        if not (dry_run or preview):
            if result.cuts and not yes:
                confirm("That leaves a grant short. Approve it all the same?")
            # What was accepted is what was shown only while the tree stays as it is.
            shown_version = result.version if result.cuts else None
            result = client.time_requests.approve(
                request, note=note, accept_cuts=bool(result.cuts), version=shown_version
            )
        report(client, result, as_json, with_differences=False)


@app.command()
def decline(request: _Request, note: _Word = "", as_json: Json = False) -> None:
    """Turn a request down, or withdraw your own."""

    with connect() as client:
        asked = client.time_requests.decline(request, note=note)
    print_json(asked) if as_json else print(f"Request {asked.id} is {asked.state}.")
