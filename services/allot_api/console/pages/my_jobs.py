"""What someone's jobs are doing, with the next step beside each."""

from fastapi import Response

from allot_api.console.framework.visit import Visit
from allot_api.console.parts import budget_rows, job_actions
from allot_api.console.parts.own_work import LATELY, work_of
from allot_core.base.policy import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budgets import Budget

_MOST_BUDGETS = 3


def show(visit: Visit) -> Response:
    return visit.show("my_jobs.html", work=work_of(visit), days=LATELY // DAY, budgets=_budgets(visit))


def _budgets(visit: Visit) -> list[Budget]:
    """The jobs are shown also while the budget service is away."""
    paths = visit.budgets.leaves_of(visit.user.name)[:_MOST_BUDGETS]
    try:
        known = (paths and budget_rows.standings(visit, visit.cluster)) or {}
    except ProblemError:
        return []
    return [known[key] for path in paths if (key := visit.budgets.by_path[path]) in known]


ACTIONS = job_actions.ON_A_JOB | job_actions.ON_A_GROUP
