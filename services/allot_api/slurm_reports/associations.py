"""Builds the accounts and users that sshare and sacctmgr show, from the budget tree."""

from collections import defaultdict

from sqlalchemy import Float, case, cast
from sqlmodel import Session, col, func, or_, select

from allot_api.admission.slurm.names import SiteNames
from allot_api.slurm_reports.users import Users
from allot_core.api.model import GPU_SECOND
from allot_protocol.models import budgets as standings
from allot_protocol.views.slurm_reports import Association, Associations, SlurmUser
from allot_store.budget_edits import MANAGER, Budgets
from allot_store.tables import ChargeRow, UserRow


def associations(session: Session, names: SiteNames, budgets: Budgets, caller: str) -> Associations:
    users = Users(session, caller)
    people = session.exec(select(UserRow).where(~col(UserRow.disabled)).order_by(UserRow.name)).all()
    chargers: defaultdict[str, list[str]] = defaultdict(list)
    for person in people:
        for path in budgets.leaves_of(person.name):
            chargers[path].append(users.shown(person.name))
    return Associations(
        me=users.shown(caller),
        accounts=[
            Association(
                account=names.account_of(path),
                budget=path,
                share=budgets.tree.budgets[key].share,
                cap=budgets.tree.budgets[key].cap,
                users=sorted(chargers[path]),
                coordinators=[users.shown(name) for name in budgets.people(key, MANAGER)],
            )
            for path, key in budgets.by_path.items()
        ],
        users=[
            SlurmUser(
                user=users.shown(person.name),
                name=person.name,
                is_admin=person.admin,
                default_account=names.default_account(person)
                or next(map(names.account_of, budgets.leaves_of(person.name)), None),
            )
            for person in people
        ],
    )


def add_standings(answer: Associations, tree: standings.Budgets) -> None:
    """Fills in each account's use and standing. Each cluster's standing counts by the GPUs that it is entitled to."""
    by_path: defaultdict[str, list[standings.Budget]] = defaultdict(list)
    for cluster in (tree, *tree.other_clusters):
        for budget in cluster.items:
            by_path[budget.path].append(budget)
    for account in answer.accounts:
        known = [(each.standing, each.gpus) for each in by_path[account.budget] if each.standing is not None]
        account.used = sum(each.used_gpu_seconds for each in by_path[account.budget])
        if entitled := sum(gpus for _, gpus in known):
            account.standing = sum(standing * gpus for standing, gpus in known) / entitled


def add_use_by_person(
    session: Session, answer: Associations, budgets: Budgets, caller: str, since: int, now: int
) -> None:
    """Fills in what each user's jobs were charged to each account between two times."""
    start = case((col(ChargeRow.since) > since, ChargeRow.since), else_=since)
    amount = func.sum(cast(ChargeRow.rate, Float) * (func.coalesce(ChargeRow.until, now) - start))
    recent = or_(col(ChargeRow.until).is_(None), col(ChargeRow.until) > since)
    sums = select(ChargeRow.budget_id, ChargeRow.owner, amount).where(recent)
    accounts, users = {budgets.by_path[each.budget]: each for each in answer.accounts}, Users(session, caller)
    for budget, owner, used in session.exec(sums.group_by(col(ChargeRow.budget_id), col(ChargeRow.owner))):
        if budget in accounts:
            accounts[budget].used_by[users.shown(owner)] = max(0, used) / GPU_SECOND
