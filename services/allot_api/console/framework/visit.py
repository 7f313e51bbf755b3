"""One request of someone who is signed in."""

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
from allot_api.console.framework.colours import Colours
from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import Form, new_key
from allot_api.console.framework.recent import Recent
from allot_api.console.framework.rendering import render
from allot_api.context import Context
from allot_api.infra import browser
from allot_protocol.base import units
from allot_protocol.base.problems import Problem, ProblemError
from allot_store.budget_edits import current_version
from allot_store.repositories import SignedIn, digest, known_cluster
from allot_store.tables import SiteRow, TimeRequestRow

_Figure = TypeVar("_Figure")
_Model = TypeVar("_Model", bound=BaseModel)

_PATIENCE_SECONDS = 0.08
_OPEN_REQUESTS = select(func.count()).where(TimeRequestRow.state == "open")
_SITE = select(SiteRow.simulated_until, SiteRow.revision)


class Outcome(NamedTuple):
    """What someone is told, and where they are sent, if they send the same form again."""

    notice: str
    address: str


class Visit:
    def __init__(self, services: Context, recent: Recent, request: Request, signed_in: SignedIn, form: Form) -> None:
        self.services, self.request, (self.user, self.token), self.form = services, request, signed_in, form
        self.query, self.zone, self.now = Form.parse(request.scope["query_string"]), browser.zone(request), units.now()
        self.caller = signed_in
        self.effect: Effect | None = None
        self.outcome: Outcome | None = None
        self.is_polled = "x-live" in request.headers
        # Forms keep their key until something is done. The script, which alone polls, makes its own.
        self.key = "" if self.is_polled else form["key"] or new_key()
        self._recent, self._deadline = recent, time.monotonic() + _PATIENCE_SECONDS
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
    def draft_mark(self) -> str:
        return digest(repr(self.draft))[:12]

    def path_of(self, budget: str | None) -> str:
        return self.budgets.tree.path(budget) if budget in self.budgets.tree.budgets else "free"

    def recent(
        self, key: Hashable, work_out: Callable[[], _Figure], every: float = 0, *, in_turn: bool = False
    ) -> _Figure | None:
        """Only for what all who may ask for that key may see."""
        return self._recent.get(key, work_out, self._deadline, self._revision, every, in_turn=in_turn)

    def forget(self, key: Hashable) -> None:
        self._recent.forget(key)

    def url(self, path: str | None = None, **changes: object) -> str:
        """This page's, with some of its query changed. None removes a name."""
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
            **{"visit": self, "me": self.user, "form": self.form, "query": self.query} | values,
            is_live=is_live,
            notice=notice,
        )
        if notice:
            browser.set_cookie(self.request, response, "notice", "", 0)
        return response

    def done(self, notice: str = "", to: str | None = None) -> Response:
        self.outcome = Outcome(notice, to or self.url())
        response = RedirectResponse(self.outcome.address, 303)
        if notice:
            browser.set_cookie(self.request, response, "notice", quote(notice[:300]), 30)
        return response

    def done_in_place(self, notice_of_a_repeat: str) -> None:
        """For an action that answers with a page, because that holds a secret."""
        self.outcome, self.key = Outcome(notice_of_a_repeat, self.url()), new_key()

    def download(self, name: str, text: str) -> Response:
        """With the mark that tells a spreadsheet that it is UTF-8."""
        headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
        return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)


def answer(model: type[_Model], response: Response) -> _Model:
    """Of a route that passes on what the budget service says."""
    if response.status_code < 400:
        return model.model_validate_json(bytes(response.body))
    problem = Problem.model_validate_json(bytes(response.body))
    remedy = problem.remedy or ""
    raise ProblemError(problem.status, problem.detail.removesuffix(remedy).strip(), remedy, problem.field)
