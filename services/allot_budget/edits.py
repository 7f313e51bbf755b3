"""Checks an edit against the version, the editor's rights and the jobs, and stores it."""

from collections.abc import Callable

from sqlmodel import Session, col, select

from allot_budget.differences import Difference, differences
from allot_core.wording import count
from allot_protocol.budgets import MAX_BUDGETS, MAX_DEPTH, Edit, EditResult, TreeEdit
from allot_protocol.fields import did_you_mean
from allot_protocol.problems import ProblemError
from allot_protocol.site import SiteSettings
from allot_store.budget_tree import Budgets, current_version, load_budgets, save_budgets
from allot_store.database import upsert
from allot_store.live_jobs import live_jobs_by_budget
from allot_store.settings import known_cluster, lock_site
from allot_store.tables.api import UserRow
from allot_store.tables.budget import JobMoveRow, RevisionRow


def edit_tree(
    session: Session,
    editor: UserRow,
    edit: Edit | TreeEdit,
    change: Callable[[Budgets], Budgets],
    dry_run: bool,
) -> EditResult:
    settings = lock_site(session)
    _check_version(session, edit.version)
    old = load_budgets(session)
    new = change(old)
    moves = {old.find(source, "move_jobs"): new.find(to, "move_jobs") for source, to in edit.move_jobs.items()}
    jobs = live_jobs_by_budget(session)
    found = differences(old, new) + [
        Difference(
            f"~ {count(len(jobs[source]), 'job')} of {old.tree.path(source)} now charged to {new.tree.path(to)}",
            (source, to),
        )
        for source, to in moves.items()
        if source in jobs
    ]
    if not editor.admin:
        _check_rights(editor.name, old, new, found)
    _check_size(new)
    _check_names(session, settings, old, new)
    _check_jobs_have_leaves(old, new, jobs, moves)

    texts = [difference.text for difference in found]
    if dry_run or not found:
        return EditResult(version=edit.version, applied=False, differences=texts)
    version = save_budgets(session, old, new, editor.name, edit.note, texts)
    moved = [{"job_id": job, "budget_id": to} for source, to in moves.items() for job in jobs.get(source, [])]
    upsert(session, JobMoveRow, moved)
    return EditResult(version=version, applied=True, differences=texts)


def _check_version(session: Session, version: int) -> None:
    if version == (current := current_version(session)):
        return
    later = select(RevisionRow).where(RevisionRow.version > version).order_by(col(RevisionRow.version).desc())
    since = [f"{row.author}: {text}" for row in session.exec(later.limit(5)) for text in row.differences][:5]
    cause = f"This edit was made against version {version}, and the tree is at version {current}"
    remedy = "Read the tree again, and make the edit against that."
    raise ProblemError(409, f"{cause} ({'; '.join(since)})." if since else f"{cause}.", remedy, "version")


def _check_rights(editor: str, old: Budgets, new: Budgets, found: list[Difference]) -> None:
    # Roles as they were, so that an edit cannot grant the right that it needs.
    with_new_budgets = Budgets(new.tree, old.roles)
    for difference in found:
        for budget in difference.decided_by:
            judge = old if budget in old.tree.budgets else with_new_budgets
            if not judge.manages(editor, budget):
                who = "an admin" if budget is None else f"a manager of {judge.tree.path(budget)}, or an admin,"
                raise ProblemError(403, f"You may not make this change: {difference.text}.", f"Ask {who} to make it.")


def _check_size(new: Budgets) -> None:
    if len(new.by_path) > MAX_BUDGETS:
        raise ProblemError(422, f"The tree would have over {MAX_BUDGETS:,} budgets.", "Archive some.", "budgets")
    for key, lineage in new.tree.lineage.items():
        # Archived budgets move with their parents, so they may lie deeper, but not without bound.
        if len(lineage) > MAX_DEPTH * (4 if new.tree.budgets[key].archived else 1):
            path = new.tree.path(key)
            raise ProblemError(422, f"{path} lies more than {MAX_DEPTH} levels deep.", "Flatten the tree.", "budgets")


def _check_names(session: Session, settings: SiteSettings, old: Budgets, new: Budgets) -> None:
    people = set(session.exec(select(UserRow.name)))
    for path, key in new.by_path.items():
        for person in new.roles.get(key, {}).keys() - people:
            remedy = f"{did_you_mean(person, people)}An admin adds people with `allot users add`."
            raise ProblemError(422, f"{path} names '{person}', who is not a user.", remedy, "user")
        before = old.tree.budgets[key].cluster_shares if key in old.tree.budgets else {}
        for cluster in new.tree.budgets[key].cluster_shares.keys() - before.keys():
            known_cluster(settings, cluster, "cluster")


def _check_jobs_have_leaves(old: Budgets, new: Budgets, jobs: dict[str, list[int]], moves: dict[str, str]) -> None:
    for source, ids in jobs.items():
        to = moves.get(source, source)
        if new.tree.is_leaf(to):
            continue
        path = old.tree.path(source)
        if source in moves:
            cause = f"The jobs of {path} cannot move to {new.tree.path(to)}, which has children."
            raise ProblemError(422, cause, "Name a leaf.", "move_jobs")
        fate = "be archived" if new.tree.budgets[source].archived else "be given children"
        raise ProblemError(
            409,
            f"{path} cannot {fate} while it has {count(len(ids), 'job')} queued or running.",
            f"Wait for them, or move them in the same edit: --move-jobs {path}=LEAF, or `move_jobs` in the API.",
            "move_jobs",
        )
