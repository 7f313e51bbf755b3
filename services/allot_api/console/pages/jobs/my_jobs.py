"""Shows what the user's own jobs are doing, with the next step beside each."""

from fastapi import Response

from allot_api.console.framework.page_context import PageContext
from allot_api.console.parts import budget_rows, job_actions
from allot_api.console.parts.own_work import LATELY, work_of
from allot_core.api.units import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budgets import Budget

_MOST_BUDGETS = 3


def show(ctx: PageContext) -> Response:
    return ctx.show("my_jobs.html", work=work_of(ctx), days=LATELY // DAY, budgets=_budgets(ctx))


def _budgets(ctx: PageContext) -> list[Budget]:
    """Returns the user's budgets, or none while the budget service is away, so that the jobs are still shown."""
    paths = ctx.budgets.leaves_of(ctx.user.name)[:_MOST_BUDGETS]
    try:
        known = (paths and budget_rows.standings(ctx, ctx.cluster)) or {}
    except ProblemError:
        return []
    return [known[key] for path in paths if (key := ctx.budgets.by_path[path]) in known]


ACTIONS = job_actions.JOB_ACTIONS | job_actions.GROUP_ACTIONS
