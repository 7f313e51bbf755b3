from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from allot_api import sign_ins
from allot_api.console import browser
from allot_api.console.forms import Form
from allot_api.console.rendering import render
from allot_api.console.serving import Endpoint, in_a_thread
from allot_api.console.visit import Visit
from allot_api.context import Context
from allot_core.policy import SECOND
from allot_protocol import units
from allot_protocol.problems import ProblemError
from allot_store import journal


def endpoint(services: Context) -> Endpoint:
    def serve(request: Request, form: Form) -> Response:
        if request.method == "POST":
            try:
                secret = _begin_session(services, form)
            except ProblemError as refusal:
                form.refusal = refusal
            else:
                response = RedirectResponse(browser.local_path(request.query_params.get("next", "/")), 303)
                browser.set_cookie(request, response, "session", secret, sign_ins.SESSION_LASTS // SECOND)
                return response
        return render(request, "sign_in.html", form.refusal.problem.status if form.refusal else 200, form=form)

    return in_a_thread(serve)


def _begin_session(services: Context, form: Form) -> str:
    now, link = units.now(), form["link"]
    spent = ProblemError(401, "This link has been used, or has expired.", "`allot console` makes a new one.")
    with services.database.reading() as session:
        linked = sign_ins.find(session, link, now, is_link=True)
        token = linked.token if linked else sign_ins.valid_token(session, form["token"])
    if token is None:
        raise spent if link else ProblemError(401, "This token is unknown or revoked.", "Copy it again.", "token")
    with services.database.writing() as session:
        if linked and not sign_ins.end(session, link):
            raise spent
        journal.audit(session, token.owner, "console.sign_in", f"users/{token.owner}", token=token.id)
        return sign_ins.begin(session, token, now, is_link=False)


def show_signing_out(visit: Visit) -> Response:
    return visit.show("sign_out.html", is_live=False)


def _sign_out(visit: Visit) -> Response:
    with visit.services.database.writing() as session:
        sign_ins.end(session, browser.cookie(visit.request))
    response = visit.done(to="/sign-in")
    browser.set_cookie(visit.request, response, "session", "", 0)
    return response


LEAVING = {"sign_out": _sign_out}
