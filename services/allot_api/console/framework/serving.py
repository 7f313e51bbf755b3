"""Turns a page and its actions into an endpoint, with the checks of the session and of CSRF.

A page is shown by GET. Its forms post to its own address, so that a refused one is shown again in its place.
"""

import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from allot_api.auth import browser_sessions
from allot_api.console.framework import idempotency
from allot_api.console.framework.background_cache import BackgroundCache
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import Form
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.rendering import render
from allot_api.context import Context
from allot_api.infra import browser
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_store.repositories import digest

Handler = Callable[[PageContext], Response]
Action = Callable[[PageContext], Response | None]
"""An action handles a posted form. If it returns no response, the page is shown again."""
Endpoint = Callable[[Request], Awaitable[Response]]

_log = logging.getLogger(__name__)


def in_a_thread(serve: Callable[[Request, Form], Response]) -> Endpoint:
    """Runs a blocking handler in a thread. Any failure that it does not show itself becomes a plain error page."""

    async def endpoint(request: Request) -> Response:
        try:
            form = Form()
            if request.method == "POST":
                browser.check_is_from_our_page(request)
                form = Form.parse(await request.body())
            return await run_in_threadpool(serve, request, form)
        except ProblemError as refusal:
            problem = refusal.problem
        except Exception:
            _log.exception("%s failed", request.scope["path"])
            problem = ProblemError(500, "Allot failed to answer.", "The API's log has the cause.").problem
        return render(request, "problem.html", problem.status, problem=problem)

    return endpoint


def with_confirmation(describe: Callable[[PageContext], Confirmation | None], act: Action) -> Action:
    """Wraps an action so that it first shows what it would do, and runs once that is agreed to and is still the same.

    `describe` refuses whoever may not act, and returns None where there is nothing to confirm.
    """

    def action(ctx: PageContext) -> Response | None:
        confirmation = describe(ctx)
        if confirmation and ctx.form["agreed"] != confirmation.digest:
            ctx.confirmation = confirmation
            return None
        try:
            return act(ctx)
        except ProblemError as refusal:
            if confirmation and refusal.problem.field in (*confirmation.ticks, *confirmation.choices):
                ctx.confirmation = confirmation
            raise

    return action


@dataclass(frozen=True)
class Page:
    """Pairs the handler that shows a page with the actions that its forms may post, by name."""

    show: Handler
    actions: Mapping[str, Action] = field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        return ["GET", "POST"] if self.actions else ["GET"]

    def endpoint(self, services: Context, cache: BackgroundCache) -> Endpoint:
        def serve(request: Request, form: Form) -> Response:
            with services.database.reading() as session:
                signed_in = browser_sessions.find(session, browser.cookie(request), units.now(), is_link=False)
            if signed_in is None:
                return _to_sign_in(request)
            services.queues.people[digest(browser.cookie(request))] = f"console of {signed_in.user.name}"
            ctx = PageContext(services, cache, request, signed_in, form)
            try:
                return (request.method == "POST" and self._act(ctx)) or self.show(ctx)
            except ProblemError as refusal:
                problem = refusal.problem
                return ctx.show("problem.html", is_live=problem.status == 503, status=problem.status, problem=problem)

        return in_a_thread(serve)

    def _act(self, ctx: PageContext) -> Response | None:
        form = ctx.form
        try:
            if not secrets.compare_digest(form["csrf"].encode(), browser.csrf_token(ctx.request).encode()):
                raise ProblemError(403, "This form is from an earlier session, and nothing was done.", "Send it again.")
            if form["action"] not in self.actions:
                raise ProblemError(422, "This page cannot do that.", "Reload it, and try again.")
            return idempotency.run_once(ctx, self.actions[form["action"]])
        except ProblemError as refusal:
            form.refusal = refusal
            return None


def unknown_page(otherwise: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and "text/html" in (request := Request(scope)).headers.get("accept", ""):
            problem = ProblemError(404, "There is no such page.", "Check its address.").problem
            await render(request, "problem.html", 404, problem=problem)(scope, receive, send)
        else:
            await otherwise(scope, receive, send)

    return answer


def _to_sign_in(request: Request) -> Response:
    query = request.scope["query_string"].decode(errors="replace")
    here = quote(request.scope["path"]) + (f"?{query}" if query else "")
    return RedirectResponse("/sign-in" + ("" if here == "/" else f"?{urlencode({'next': here})}"), 303)
