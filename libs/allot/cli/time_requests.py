"""allot budgets ask, requests, approve, decline"""

from typing import Annotated

import typer

from allot.cli.budget_edits import LAST_NUMBER, Preview, Until, dates, report
from allot.cli.options import Json, connect, new_group, print_json, tell

app = new_group()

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
    from allot_protocol.time_requests import TimeRequest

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
    from allot.cli.tables import local_time, show, table
    from allot_protocol.paging import Page
    from allot_protocol.time_requests import TimeRequest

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
            r.answer,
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
def approve(request: _Request, note: _Word = "", preview: Preview = False, as_json: Json = False) -> None:
    """Grant a request, at the expense of its budget's siblings."""
    from allot_protocol.budgets import EditResult

    with connect() as api:
        result = api.call(EditResult, "POST", f"/budgets/requests/{request}/approve", {"note": note}, preview=preview)
        report(api, result, as_json)


@app.command()
def decline(request: _Request, note: _Word = "", as_json: Json = False) -> None:
    """Turn a request down, or withdraw your own."""
    from allot_protocol.time_requests import TimeRequest

    with connect() as api:
        asked = api.call(TimeRequest, "POST", f"/budgets/requests/{request}/decline", {"note": note})
    print_json(asked) if as_json else print(f"Request {asked.id} is {asked.state}.")
