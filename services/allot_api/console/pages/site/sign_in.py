"""Signs people in with a token, a one-time link or an OpenID Connect provider, and signs them out."""

import os
import secrets
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from allot_api.auth import browser_sessions, user_provisioning
from allot_api.console.framework.forms import Form
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.rendering import render
from allot_api.console.framework.serving import Endpoint, in_a_thread
from allot_api.context import Context
from allot_api.infra import browser
from allot_api.infra.scopes import check_scope
from allot_core.api.units import SECOND
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_store import journal
from allot_store.repositories import bearer_of, digest, new_secret

CALLBACK = "/sign-in/callback"
_FLOW_SECONDS = 900


def endpoint(services: Context) -> Endpoint:
    def serve(request: Request, form: Form) -> Response:
        if request.method == "POST":
            try:
                secret = _begin_session(services, form)
            except ProblemError as refusal:
                form.refusal = refusal
            else:
                return _signed_in(request, secret, request.query_params.get("next", "/"))
        with services.database.reading() as session:
            has_provider = services.site_cache.inventory(session).settings.sign_in is not None
        status, onward = form.refusal.problem.status if form.refusal else 200, request.query_params.get("next")
        return render(request, "sign_in.html", status, form=form, has_provider=has_provider, onward=onward)

    return in_a_thread(serve)


def to_the_provider(services: Context) -> Endpoint:
    """Returns the endpoint that begins a sign-in at the provider.

    The state, the nonce and the PKCE verifier all derive from one secret in a cookie, so any API can finish what
    another began.
    """

    def serve(request: Request, _: Form) -> Response:
        (provider, _settings), secret = user_provisioning.provider_of(services), secrets.token_hex(32)
        state, nonce, verifier = _derived(secret)
        response = RedirectResponse(provider.authorization_url(_callback(request), state, nonce, verifier), 303)
        onward = quote(request.query_params.get("next", "/")[:1000], safe="")
        browser.set_cookie(request, response, "sign_in", f"{secret}.{onward}", _FLOW_SECONDS)
        return response

    return in_a_thread(serve)


def from_the_provider(services: Context) -> Endpoint:
    def serve(request: Request, _: Form) -> Response:
        (secret, _dot, onward), said = browser.cookie(request, "sign_in").partition("."), request.query_params
        state, nonce, verifier = _derived(secret)
        if not (secret and secrets.compare_digest(state.encode(), said.get("state", "").encode(errors="replace"))):
            raise ProblemError(401, "This sign-in was not begun in this browser, or too long ago.", "Begin it again.")
        if "code" not in said:
            why = (said.get("error_description") or said.get("error", "it gave no code"))[:200]
            raise ProblemError(401, f"The provider refused the sign-in: {why}.", "Begin it again.")
        provider, settings = user_provisioning.provider_of(services)
        claims = provider.redeem_code(said["code"], _callback(request), nonce, verifier)
        token = user_provisioning.admit(services, settings, claims, new_secret(), "console")
        with services.database.writing() as session:
            session_secret = browser_sessions.begin(
                session, browser_sessions.without_secret(session, token), units.now(), is_link=False
            )
        response = _signed_in(request, session_secret, unquote(onward))
        browser.set_cookie(request, response, "sign_in", "", 0)
        return response

    return in_a_thread(serve)


def _derived(secret: str) -> list[str]:
    return [digest(f"{purpose} {secret}") for purpose in ("state", "nonce", "verifier")]


def _callback(request: Request) -> str:
    return (os.environ.get("ALLOT_PUBLIC_URL") or str(request.base_url)).rstrip("/") + CALLBACK


def _signed_in(request: Request, secret: str, onward: str) -> Response:
    response = RedirectResponse(browser.local_path(onward), 303)
    browser.set_cookie(request, response, "session", secret, browser_sessions.SESSION_LASTS // SECOND)
    return response


def _begin_session(services: Context, form: Form) -> str:
    now, link = units.now(), form["link"]
    spent = ProblemError(401, "This link has been used, or has expired.", "`allot console` makes a new one.")
    with services.database.reading() as session:
        linked = browser_sessions.find(session, link, now, is_link=True)
        found = linked or bearer_of(session, form["token"])
    if found is None:
        raise spent if link else ProblemError(401, "This token is unknown or revoked.", "Copy it again.", "token")
    check_scope((token := found.token).scope, "POST /sign-in")
    with services.database.writing() as session:
        if linked and not browser_sessions.end(session, link):
            raise spent
        journal.audit(session, token.owner, "console.sign_in", f"users/{token.owner}", token=token.id)
        return browser_sessions.begin(session, token, now, is_link=False)


def show_signing_out(ctx: PageContext) -> Response:
    return ctx.show("sign_out.html", is_live=False)


def _sign_out(ctx: PageContext) -> Response:
    with ctx.services.database.writing() as session:
        browser_sessions.end(session, browser.cookie(ctx.request))
    response = ctx.done(to="/sign-in")
    browser.set_cookie(ctx.request, response, "session", "", 0)
    return response


SIGN_OUT_ACTIONS = {"sign_out": _sign_out}
