"""Shows requests for more GPUs, and lets people make and answer them."""

from fastapi import Response

from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.console.pages.budgets.draft import preview_in
from allot_api.console.parts import budget_rows
from allot_api.routes.site import budgets as api
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budgets import Budget
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest, TimeRequestFilter


def show_all(ctx: PageContext) -> Response:
    def listed(**wanted: object) -> Page[TimeRequest]:
        paging = validated(TimeRequestFilter, **wanted)
        return parse_response(Page[TimeRequest], api.list_time_requests(ctx.services, ctx.user, paging))

    budgets = ctx.budgets
    own = budgets.leaves_of(ctx.user.name) or (list(budgets.leaves) if ctx.user.admin else [])
    above = {key for path in own for key in budgets.tree.lineage[budgets.leaves[path]]}
    return ctx.show(
        "requests.html",
        waiting=listed(open=True).items,
        earlier=listed(limit=25, **given(cursor=ctx.query["cursor"])),
        choices=[path for path, key in budgets.by_path.items() if key in above],
        usual=ctx.query["budget"] or next(iter(own), ""),
    )


def show_one(ctx: PageContext) -> Response:
    request = parse_response(TimeRequest, api.read_time_request(ctx.services, ctx.user, _id(ctx)))
    may_decide = request.state == "open" and (ctx.user.admin or ctx.user.name in request.deciders)
    approval, obstacle = None, None
    try:
        approval = _approve(ctx, dry_run=True) if may_decide else None
    except ProblemError as refusal:
        obstacle = str(refusal)
    return ctx.show(
        "request.html",
        asked=request,
        siblings=_siblings(ctx, request),
        may_decide=may_decide,
        approval=approval,
        obstacle=obstacle,
        preview=preview_in(ctx),
        is_stale=ctx.query["of"] not in ("", str(ctx.version)),
    )


def _siblings(ctx: PageContext, request: TimeRequest) -> list[Budget] | None:
    """Returns the standings of the request's budget and its siblings, or None while they are being computed."""
    if request.cluster not in ctx.settings.cluster_names:
        return []
    standings, parent = budget_rows.standings(ctx, request.cluster), request.budget.rpartition("/")[0]
    if standings is None:
        return None
    return [each for each in standings.values() if each.path.rpartition("/")[0] == parent]


def _id(ctx: PageContext) -> str:
    return str(min(ctx.request.path_params["id"], 10**18 - 1))


def _ask(ctx: PageContext) -> Response:
    form = ctx.form
    fields = given(gpus=form.number("gpus"), cluster=form["cluster"], until=form.moment("until", ctx.zone))
    new = validated(NewTimeRequest, budget=form["budget"], reason=form["reason"], **fields)
    request = parse_response(TimeRequest, api.ask_for_time(ctx.services, ctx.user, new))
    return ctx.done("Your request waits for an answer.", f"/requests/{request.id}")


def _approve(ctx: PageContext, **mode: bool) -> Approval:
    form = ctx.form
    accepted = {"accept_cuts": True, "version": form.number("accepted_at")} if "accepted_at" in form else {}
    decision = Decision() if mode else validated(Decision, note=form["note"], **accepted)
    return parse_response(Approval, api.approve_time_request(ctx.services, ctx.user, _id(ctx), decision, **mode))


def _decline(ctx: PageContext) -> Response:
    decision = validated(Decision, note=ctx.form["note"])
    request = parse_response(TimeRequest, api.decline_time_request(ctx.services, ctx.user, _id(ctx), decision))
    return ctx.done(f"The request is {request.state}.")


LIST_ACTIONS = {"ask": _ask}
REQUEST_ACTIONS = {
    "preview": lambda ctx: ctx.done(
        to=ctx.url(preview=_approve(ctx, preview=True).preview, of=ctx.version, note=ctx.form["note"])
    ),
    "approve": lambda ctx: ctx.done(f"Approved. The tree is now at version {_approve(ctx).version}."),
    "decline": _decline,
}
