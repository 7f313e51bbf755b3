"""Defines the context that every page's handlers and templates get for one request of a signed-in user."""

import time
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel
from sqlmodel import func, select

from allot_api.console.framework import drafts
from allot_api.console.framework.background_cache import BackgroundCache
from allot_api.console.framework.colours import Colours
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import Form, new_key
from allot_api.console.framework.rendering import render
from allot_api.context import Context
from allot_api.infra import browser
from allot_protocol.base import units
from allot_protocol.base.problems import Problem, ProblemError
from allot_store.budget_edits import current_version
from allot_store.repositories import SignedIn, digest, known_cluster
from allot_store.tables import SiteRow, TimeRequestRow

_Value = TypeVar("_Value")
_Model = TypeVar("_Model", bound=BaseModel)

_CACHE_WAIT_SECONDS = 0.08
_OPEN_REQUESTS = select(func.count()).where(TimeRequestRow.state == "open")
_SITE = select(SiteRow.simulated_until, SiteRow.revision)


class Outcome(NamedTuple):
    """Holds the notice and the redirect of a finished action, which a repeat of its form gets too."""

    notice: str
    address: str


class PageContext:
    """Holds the user, the form, the query and the site's settings for one request, and builds the response."""

    def __init__(
        self, services: Context, cache: BackgroundCache, request: Request, signed_in: SignedIn, form: Form
    ) -> None:
        self.services, self.request, (self.user, self.token), self.form = services, request, signed_in, form
        self.query, self.zone, self.now = Form.parse(request.scope["query_string"]), browser.zone(request), units.now()
        self.caller = signed_in
        self.confirmation: Confirmation | None = None
        self.outcome: Outcome | None = None
        self.is_polled = "x-live" in request.headers
        # Forms keep their key until something is done. The script, which alone polls, makes its own.
        self.key = "" if self.is_polled else form["key"] or new_key()
        self._cache, self._deadline = cache, time.monotonic() + _CACHE_WAIT_SECONDS
        with services.database.reading() as session:
            self.settings = services.site_cache.inventory(session).settings
            self.budgets, self.version = services.site_cache.budgets(session), current_version(session)
            self.draft = drafts.load(session, self.user.name)
            self.open_requests = session.exec(_OPEN_REQUESTS).one()
            simulated_until, self._revision = session.exec(_SITE).one()
        self.simulated_until: int | None = simulated_until

    @cached_property
    def cluster(self) -> str:
        return known_cluster(self.settings, self.query["cluster"] or None, "cluster")

    @cached_property
    def colours(self) -> Colours:
        return Colours(self.budgets)

    @property
    def draft_hash(self) -> str:
        return digest(repr(self.draft))[:12]

    def path_of(self, budget: str | None) -> str:
        return self.budgets.tree.path(budget) if budget in self.budgets.tree.budgets else "free"

    def cached(
        self, key: Hashable, compute: Callable[[], _Value], every: float = 0, *, in_turn: bool = False
    ) -> _Value | None:
        """Returns a value from the cache that all readers share, or None while it is first computed.

        Use it only for what everyone who may ask for that key may see.
        """
        return self._cache.get(key, compute, self._deadline, self._revision, every, in_turn=in_turn)

    def forget(self, key: Hashable) -> None:
        self._cache.forget(key)

    def url(self, path: str | None = None, **changes: object) -> str:
        """Returns this page's URL with some of its query changed. A value of None removes a name."""
        pairs = [(name, value) for name, value in self.query.pairs if name not in changes and value]
        pairs += [(name, str(value)) for name, value in changes.items() if value not in (None, "")]
        return (path or quote(self.request.scope["path"])) + (f"?{urlencode(pairs, safe='/')}" if pairs else "")

    def show(self, template: str, *, is_live: bool = True, status: int = 200, **values: Any) -> Response:
        refusal = self.form.refusal or self.query.refusal
        notice = "" if self.is_polled else unquote(browser.cookie(self.request, "notice"))
        is_live = is_live and self.request.method == "GET" and not refusal
        response = render(
            self.request,
            template,
            refusal.problem.status if refusal and status == 200 else status,
            **{"ctx": self, "me": self.user, "form": self.form, "query": self.query} | values,
            is_live=is_live,
            notice=notice,
        )
        if notice:
            browser.set_cookie(self.request, response, "notice", "", 0)
        return response

    def done(self, notice: str = "", to: str | None = None) -> Response:
        """Ends an action with a redirect, and a notice that the next page shows."""
        self.outcome = Outcome(notice, to or self.url())
        response = RedirectResponse(self.outcome.address, 303)
        if notice:
            browser.set_cookie(self.request, response, "notice", quote(notice[:300]), 30)
        return response

    def done_in_place(self, notice_of_a_repeat: str) -> None:
        """Ends an action that must answer with a page and not a redirect, because the page holds a secret."""
        self.outcome, self.key = Outcome(notice_of_a_repeat, self.url()), new_key()

    def download(self, name: str, text: str) -> Response:
        """Returns a CSV file, with the byte-order mark that tells a spreadsheet that it is UTF-8."""
        headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
        return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)


def parse_response(model: type[_Model], response: Response) -> _Model:
    """Parses a response that a route has passed on from the budget service, or raises the refusal in it."""
    if response.status_code < 400:
        return model.model_validate_json(bytes(response.body))
    problem = Problem.model_validate_json(bytes(response.body))
    remedy = problem.remedy or ""
    raise ProblemError(problem.status, problem.detail.removesuffix(remedy).strip(), remedy, problem.field)
