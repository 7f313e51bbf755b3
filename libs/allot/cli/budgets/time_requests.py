"""allot budgets ask, requests, approve, decline"""

from typing import Annotated

import typer

from allot.cli.budgets.edits import LAST_NUMBER, Preview, Until, dates, report
from allot.cli.common.options import DryRun, Json, Yes, confirm, connect, new_group, print_json, tell

app = new_group()

_SHARES_SHOWN = 10
_Request = Annotated[int, typer.Argument(metavar="REQUEST", min=1, max=LAST_NUMBER)]
_Word = Annotated[str, typer.Option("--note", "-m", help="A word to whoever asked.")]


@app.command()
def ask(
    path: Annotated[str, typer.Argument(metavar="PATH")],
    gpus: Annotated[float, typer.Option(help="What its share should come to, in all.")],
    reason: Annotated[str, typer.Option("--reason", "-m")],
    until: Until = None,
    cluster: Annotated[str | None, typer.Option(help="The site's first by default.")] = None,
    as_json: Json = False,
) -> None:
    """Ask a manager for more GPU time."""
    from allot_protocol.models.time_requests import TimeRequest

    body = {"budget": path, "gpus": gpus, "reason": reason, "cluster": cluster} | dates(None, until)
    with connect() as api:
        asked = api.call(TimeRequest, "POST", "/budgets/requests", body)
    waits = f"Request {asked.id} waits for {' or '.join([*asked.deciders[:5], 'an admin'])}."
    print_json(asked) if as_json else print(waits)


@app.command()
def requests(
    everything: Annotated[bool, typer.Option("--all", "-a", help="Also those that were answered.")] = False,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: Json = False,
) -> None:
    """List the open requests for more time."""
    from allot.cli.common.tables import local_time, show, table
    from allot_protocol.base.paging import Page
    from allot_protocol.models.time_requests import TimeRequest

    with connect() as api:
        page = api.pages(Page[TimeRequest], "/budgets/requests", limit, open=not everything)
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
        show(table(["ID>", "BY", "BUDGET", "HAS>", "ASKS>", "UNTIL", "REASON", "STATE", "ANSWER"], rows))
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
    from allot_protocol.models.time_requests import Approval

    path, say = f"/budgets/requests/{request}/approve", tell if as_json else print
    with connect() as api:
        result = api.call(Approval, "POST", path, {"note": note}, dry_run=True, preview=preview)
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
            accepted = {"accept_cuts": True, "version": result.version} if result.cuts else {}
            result = api.call(Approval, "POST", path, {"note": note} | accepted)
        report(api, result, as_json, with_differences=False)


@app.command()
def decline(request: _Request, note: _Word = "", as_json: Json = False) -> None:
    """Turn a request down, or withdraw your own."""
    from allot_protocol.models.time_requests import TimeRequest

    with connect() as api:
        asked = api.call(TimeRequest, "POST", f"/budgets/requests/{request}/decline", {"note": note})
    print_json(asked) if as_json else print(f"Request {asked.id} is {asked.state}.")
