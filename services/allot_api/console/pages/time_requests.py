from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.visit import Visit, answer
from allot_api.console.pages.draft import preview_in
from allot_api.console.parts import budget_rows
from allot_api.routes.site import budgets as api
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budgets import Budget
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest, TimeRequestFilter


def show_all(visit: Visit) -> Response:
    def listed(**wanted: object) -> Page[TimeRequest]:
        paging = validated(TimeRequestFilter, **wanted)
        return answer(Page[TimeRequest], api.list_time_requests(visit.services, visit.user, paging))

    budgets = visit.budgets
    own = budgets.leaves_of(visit.user.name) or (list(budgets.leaves) if visit.user.admin else [])
    above = {key for path in own for key in budgets.tree.lineage[budgets.leaves[path]]}
    return visit.show(
        "requests.html",
        waiting=listed(open=True).items,
        earlier=listed(limit=25, **given(cursor=visit.query["cursor"])),
        choices=[path for path, key in budgets.by_path.items() if key in above],
        usual=visit.query["budget"] or next(iter(own), ""),
    )


def show_one(visit: Visit) -> Response:
    request = answer(TimeRequest, api.read_time_request(visit.services, visit.user, _id(visit)))
    may_decide = request.state == "open" and (visit.user.admin or visit.user.name in request.deciders)
    approval, obstacle = None, None
    try:
        approval = _approve(visit, dry_run=True) if may_decide else None
    except ProblemError as refusal:
        obstacle = str(refusal)
    return visit.show(
        "request.html",
        asked=request,
        siblings=_siblings(visit, request),
        may_decide=may_decide,
        approval=approval,
        obstacle=obstacle,
        preview=preview_in(visit),
        is_stale=visit.query["of"] not in ("", str(visit.version)),
    )


def _siblings(visit: Visit, request: TimeRequest) -> list[Budget] | None:
    """With the budget itself, as they stand. None while that is being worked out."""
    if request.cluster not in visit.settings.cluster_names:
        return []
    standings, parent = budget_rows.standings(visit, request.cluster), request.budget.rpartition("/")[0]
    if standings is None:
        return None
    return [each for each in standings.values() if each.path.rpartition("/")[0] == parent]


def _id(visit: Visit) -> str:
    return str(min(visit.request.path_params["id"], 10**18 - 1))


def _ask(visit: Visit) -> Response:
    form = visit.form
    fields = given(gpus=form.number("gpus"), cluster=form["cluster"], until=form.moment("until", visit.zone))
    new = validated(NewTimeRequest, budget=form["budget"], reason=form["reason"], **fields)
    request = answer(TimeRequest, api.ask_for_time(visit.services, visit.user, new))
    return visit.done("Your request waits for an answer.", f"/requests/{request.id}")


def _approve(visit: Visit, **mode: bool) -> Approval:
    form = visit.form
    accepted = {"accept_cuts": True, "version": form.number("accepted_at")} if "accepted_at" in form else {}
    decision = Decision() if mode else validated(Decision, note=form["note"], **accepted)
    return answer(Approval, api.approve_time_request(visit.services, visit.user, _id(visit), decision, **mode))


def _decline(visit: Visit) -> Response:
    decision = validated(Decision, note=visit.form["note"])
    request = answer(TimeRequest, api.decline_time_request(visit.services, visit.user, _id(visit), decision))
    return visit.done(f"The request is {request.state}.")


ASKING = {"ask": _ask}
DECIDING = {
    "preview": lambda visit: visit.done(
        to=visit.url(preview=_approve(visit, preview=True).preview, of=visit.version, note=visit.form["note"])
    ),
    "approve": lambda visit: visit.done(f"Approved. The tree is now at version {_approve(visit).version}."),
    "decline": _decline,
}
