"""The commands `allot login` and `allot logout`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

import click

from allot.cli.common.options import tell
from allot.cli.common.tables import local_time, printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, RefusedError

app = CommandGroup()


@app.command()
def login(
    url: Annotated[str | None, Argument(help="The site's address.")] = None,
    file: Annotated[Path | None, Option(help="A credentials.json that `allot up` wrote.")] = None,
    ca: Annotated[
        Path | None, Option(envvar="ALLOT_CA_FILE", help="The site's certificate, or its authority's.")
    ] = None,
    fingerprint: Annotated[
        str | None, Option(help="Trust the site's own authority if it has this one. `allot up` prints it.")
    ] = None,
    with_token: Annotated[bool, Option("--token", help="Ask for a token, even if there is a provider.")] = False,
) -> None:
    """Sign in to a site, and save that.

    If it has a sign-in provider, you approve in a browser, on any device. Else you give a token, which may also be
    piped in.
    """
    from allot.client import Client
    from allot.transport import credentials

    if (url is None) == (file is None):
        raise AllotError("Give the site's address, or --file with a credentials.json.")
    given = credentials.read(file) if file else credentials.Credentials(url or "", "")
    given = given._replace(token=given.token or ("" if sys.stdin.isatty() else sys.stdin.readline(4096).strip()))
    if authority := str(ca.absolute()) if ca else given.ca_file or _authority(given.url, given.token, fingerprint):
        os.environ["ALLOT_CA_FILE"] = authority
    given = given._replace(token=given.token or _token(given.url, with_token), ca_file=authority)
    with Client(given.url, given.token) as client:
        me = client.me()
    print(f"Signed in to {given.url} as {me.name}. Saved in {credentials.save(given)}.")


@app.command()
def logout() -> None:
    """Forget the saved sign-in. The token itself stays valid."""
    from allot.transport import credentials

    credentials.saved_path().unlink(missing_ok=True)


def _authority(url: str, token: str, fingerprint: str | None) -> str | None:
    """Return the file of the site's own authority. A new one's fingerprint is confirmed, unless it was given."""
    from allot.transport import credentials, trust
    from allot_protocol.base import tls

    if fingerprint:
        expected = re.sub(r"[^0-9a-f]", "", fingerprint.lower())
        if not (url.lower().startswith("https") and (authority := trust.with_fingerprint(expected, url))):
            raise AllotError(f"{url} has no authority of its own. Check the address, or leave out --fingerprint.")
        return authority
    known = credentials.find(url, "none").ca_file
    if not trust.is_distrusted(url, known) or not (offered := trust.offered_by(url)):
        return known
    tell(f"The authority of {url} has the fingerprint {(shown := tls.fingerprint_of(offered))}.")
    if named := tls.fingerprint_in(token):
        return trust.with_fingerprint(named, url)
    if not (sys.stdin.isatty() and click.confirm("Is that the one that the site's admin gives?", err=True)):
        raise AllotError("It is not trusted. Ask an admin for the fingerprint, and give that with --fingerprint.")
    return trust.with_fingerprint(shown, url)


def _token(url: str, with_token: bool) -> str:
    token = "" if with_token else _from_the_provider(url)
    if not token and sys.stdin.isatty():
        token = click.prompt("Token", hide_input=True, err=True).strip()
    if not token:
        raise AllotError("No token was given. An admin makes one with `allot users add` or `allot tokens add`.")
    return token


def _from_the_provider(url: str) -> str:
    """Sign in at the site's provider and return the token, or nothing if the site has no provider."""

    from allot.client import Client

    with Client(url, "none") as client:
        try:
            code = client.tokens.start_sign_in()
        except RefusedError as refusal:
            if refusal.status == 404:
                return ""
            raise
        tell(printable(f"Open {code.verification_uri_complete or code.verification_uri}"))
        tell(printable(f"and approve the code {code.user_code}"))
        if not (issued := client.tokens.wait_for_sign_in(code)):
            raise AllotError("The code has expired. Run `allot login` again.")
    tell(f"This sign-in lasts until {local_time(issued.expires_at)}.")
    return issued.token
