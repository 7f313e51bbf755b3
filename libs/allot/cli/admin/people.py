"""The commands `allot console`, `whoami`, `audit`, `users` and `tokens`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from allot.cli.common.options import DryRun, Json, connect, print_json, tell
from allot.cli.common.tables import local_time, print_table
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_core.api.units import count

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.models.people import IssuedToken
    from allot_protocol.views.users import ChangedUser, User, Work

app = CommandGroup()
users = CommandGroup("Show, add and change users.")
tokens = CommandGroup("Show, issue and revoke tokens.")

_Account = Annotated[str | None, Option(help="The Unix account that their jobs run as.")]
_Whose = Annotated[str | None, Option(help="As an admin, someone else's.")]


@app.command()
def console(user: Annotated[str | None, Option(help="As an admin, for someone else.")] = None) -> None:
    """Print a link that signs in to the web console, once."""

    with connect() as client:
        link = client.users.sign_in_link(user or client.me().name)
    tell(f"This link works once, until {local_time(link.expires_at)}.")
    print(client.credentials.url.rstrip("/") + link.path)


@app.command()
def whoami(as_json: Json = False) -> None:
    """Show who you are, and your budgets."""
    with connect() as client:
        me = client.me()
    print_json(me) if as_json else _show_users([me])


@app.command()
def audit(
    actor: Annotated[str | None, Option(help="Only what this person did.")] = None,
    subject: Annotated[str | None, Option(help="Only about this, as in jobs/812 or nodes/gpu01.")] = None,
    limit: Annotated[int, Option(min=1)] = 50,
    as_json: Json = False,
) -> None:
    """Show who changed what, newest first."""

    with connect() as client:
        page = client.site.audit(limit, actor=actor, subject=subject)
    rows = (
        [local_time(e.at), e.actor, e.action, e.subject, json.dumps(e.details, ensure_ascii=False)] for e in page.items
    )
    print_json(page) if as_json else print_table(["WHEN", "WHO", "DID", "TO", "DETAILS"], rows)


@users.default
def list_users(as_json: Json = False) -> None:

    with connect() as client:
        page = client.users.list()
    print_json(page) if as_json else _show_users(page.items)


@users.command("add")
def add_user(
    name: str,
    account: _Account = None,
    admin: Annotated[bool, Option("--admin", help="They may do anything.")] = False,
    as_json: Json = False,
) -> None:
    """Add a user, and print their first token."""
    with connect() as client:
        client.users.add(name, account=account, admin=admin)
        _show_token(client, client.tokens.add(name, label="first token"), as_json)
    if account is None:
        tell(f"Their jobs need a Unix account: allot users set {name} --account ACCOUNT")


@users.command("import")
def import_users(
    file: Annotated[Path, Argument(help="A table, or - for standard input.")],
    with_tokens: Annotated[bool, Option("--tokens/--no-tokens", help="Print their first tokens, as CSV.")] = True,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Add people from a CSV file with the columns name, account, admin, member_of, manages and subject.

    Only name is needed. If a row is wrong, nobody is added. The same file may be given again with more rows.
    """
    from allot_protocol.models.people_table import PeopleTable

    table = PeopleTable(file)
    for note in table.notes:
        tell(note)
    people = [person.model_dump(exclude_defaults=True) for person in table.people]
    with connect() as client:
        added = client.users.add_many(people, tokens=with_tokens, dry_run=dry_run)
    if as_json:
        return print_json(added)
    tell(f"This would add {added.summary}." if dry_run else f"Added {added.summary}.")
    if issued := added.tokens_as_csv:
        tell(f"These tokens are shown only once. Each signs in with: allot login --token {client.credentials.url}")
    return print(issued.replace("\r\n", "\n"), end="")


@users.command("set")
def change_user(
    name: str,
    account: _Account = None,
    no_account: Annotated[bool, Option("--no-account", help="Map them to no Unix account.")] = False,
    admin: Annotated[bool | None, Option("--admin/--no-admin", help="Whether they may do anything.")] = None,
    disabled: Annotated[
        bool | None, Option("--disable/--enable", help="Disabling revokes their tokens and holds their jobs.")
    ] = None,
    stop: Annotated[
        bool | None, Option("--stop/--no-stop", help="With --disable: end what they run. Default: ask.")
    ] = None,
    release: Annotated[bool, Option("--release", help="With --enable: let their held jobs start.")] = False,
    subject: Annotated[str | None, Option(help="Who they are at the sign-in provider. '' unlinks them.")] = None,
    as_json: Json = False,
) -> None:
    """Change a user's Unix account or rights, or disable them."""

    given = {"account": account, "admin": admin, "disabled": disabled, "subject": subject}
    given |= {"stop": stop or None, "release": release or None}
    change: dict[str, Any] = ({"account": None} if no_account else {}) | {
        key: value for key, value in given.items() if value is not None
    }
    if not change:
        raise AllotError("Nothing to change. `allot users set --help` lists the options.")
    with connect() as client:
        user = client.users.change(name, **change)
        if as_json:
            return print_json(user)
        _show_users([user])
        if user.disabled and (disabled or stop):
            _show_disabled(user)
            if stop is None and (user.work.jobs or user.work.services) and _wants_to_stop(user.work):
                user, stop = client.users.change(name, stop=True), True
            if stop:
                print(f"Stopping {user.work.summary}.")
            elif user.work.jobs or user.work.services:
                print(f"That runs on. To end it: allot users set {name} --stop")
        elif disabled is False or release:
            _show_enabled(user)
    return None


def _show_disabled(user: "ChangedUser") -> None:

    work = user.work
    print(f"Revoked {count(user.revoked_tokens, 'token')}. Held: {count(work.held, 'job')}. Running: {work.summary}.")
    rows = [["session" if job.is_session else "job", job.id, job.name] for job in work.jobs]
    if rows := rows + [["service", service.id, service.name] for service in work.services]:
        print_table(["RUNNING", "ID", "NAME"], rows)


def _wants_to_stop(work: "Work") -> bool:
    """Ask whether to stop a disabled user's work. A script is not asked."""
    return sys.stdin.isatty() and click.confirm(f"Stop {work.summary} now, protected or not?", err=True)


def _show_enabled(user: "ChangedUser") -> None:

    if user.released_jobs:
        print(f"Released {count(user.released_jobs, 'job')}.")
    if user.work.held:
        print(f"Still held: {count(user.work.held, 'job')}. To let them start: allot users set {user.name} --release")
    print(f"A token from before they were disabled stays revoked. For a new one: allot tokens add --user {user.name}")


@tokens.default
def list_tokens(user: _Whose = None, as_json: Json = False) -> None:

    with connect() as client:
        page = client.tokens.list(user or client.me().name)
    rows = ([t.id, t.label, *map(local_time, (t.created_at, t.revoked_at, t.expires_at)), t.scope] for t in page.items)
    print_json(page) if as_json else print_table(["ID", "LABEL", "CREATED", "REVOKED", "EXPIRES", "SCOPE"], rows)


@tokens.command("add")
def add_token(
    label: Annotated[str, Option(help="What it is for.")] = "",
    scope: Annotated[
        str | None, Option(metavar="read|jobs|nodes|join|metrics", help="For a service: all that it may do.")
    ] = None,
    lasts: Annotated[str | None, Option(help="As in 30d. Default: 90d with a scope, else for ever.")] = None,
    user: _Whose = None,
    as_json: Json = False,
) -> None:
    """Issue a token, and print it."""
    with connect() as client:
        _show_token(client, client.tokens.add(user or client.me().name, label=label, scope=scope, lasts=lasts), as_json)


@tokens.command()
def revoke(token_id: Annotated[str, Argument(metavar="ID")], user: _Whose = None) -> None:
    """Make a token stop working."""

    with connect() as client:
        client.tokens.revoke(user or client.me().name, token_id)
    print(f"Token {token_id} is revoked.")


def _show_token(client: "Client", issued: "IssuedToken", as_json: bool) -> None:

    if as_json:
        print_json(issued)
    else:
        lasts = f", and lasts until {local_time(issued.expires_at)}" if issued.expires_at else ""
        use = "" if issued.scope else f" It signs in with: allot login --token {client.credentials.url}"
        tell(f"This token is shown only once{lasts}.{use}")
        print(issued.token)


def _show_users(people: list["User"]) -> None:

    rows = (
        [
            user.name,
            "disabled" if user.disabled else user.role,
            user.account,
            ", ".join(user.member_of),
            ", ".join(user.manages),
        ]
        for user in people
    )
    print_table(["USER", "ROLE", "ACCOUNT", "MEMBER OF", "MANAGES"], rows)
