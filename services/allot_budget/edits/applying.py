"""Validates an edit against the editor's rights and the live jobs, and stores it."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlmodel import Session, col, select

from allot_budget.edits.booking_checks import check_booked_leaves_remain
from allot_budget.edits.differences import Difference, differences, restated
from allot_budget.edits.residency import check_regions, region_exits
from allot_core.api.units import count
from allot_protocol.base import units
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budget_files import MAX_BUDGETS, MAX_DEPTH
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits import Budgets, current_version, patches, save_budgets
from allot_store.budget_edits.patches import Alteration
from allot_store.db import upsert
from allot_store.repositories import known_cluster, live_jobs_by_budget, load_settings
from allot_store.snapshot import TrialSetup, check_on_core
from allot_store.tables import JobMoveRow, RevisionRow, UserRow


class ValidatedEdit(NamedTuple):
    """Holds an edit that could be applied now, with the tree before and after it."""

    old: Budgets
    new: Budgets
    moves: dict[str, str]
    """This maps the id of a leaf to the id of the leaf that its jobs move to."""
    moved_jobs: dict[str, list[int]]
    """These are the ids of the jobs that move, by the leaf that they leave."""
    differences: list[str]
    same: patches.Patch
    """These are the fields that the edit sets to the value that they already have.

    That matters when the present value is temporary, or may change before the edit begins.
    """

    @property
    def patch(self) -> patches.Patch:
        return patches.between(self.old, self.new) + self.same


def validate_edit(
    session: Session,
    editor: UserRow | None,
    old: Budgets,
    new: Budgets,
    moves: dict[str, str],
    same: Sequence[Alteration] = (),
) -> ValidatedEdit:
    """Runs every check on a change of the tree, and raises `ProblemError` if one fails.

    Without an editor, rights and regions are not checked, so a rule on regions comes back whatever has been set below
    it meanwhile.
    """
    no_longer_leaves = any(not new.tree.is_leaf(leaf) for leaf in old.leaves.values())
    jobs = live_jobs_by_budget(session) if moves or no_longer_leaves else {}
    found = differences(old, new) + [
        Difference(
            f"~ {count(len(jobs[source]), 'job')} of {old.tree.path(source)} now charged to {new.tree.path(to)}",
            (source, to),
        )
        for source, to in moves.items()
        if source in jobs
    ]
    found += region_exits(old.tree, new.tree, {source: to for source, to in moves.items() if source in jobs})
    found += [restated(new, each) for each in same]
    settings = load_settings(session)
    if editor:
        check_rights(editor, old, new, found)
        check_regions(settings, old, new)
    _check_size(new)
    _check_names(session, settings, old, new)
    if moves or no_longer_leaves:
        check_booked_leaves_remain(session, old, new, moves, units.now())
    _check_jobs_have_leaves(old, new, jobs, moves)
    check_on_core(session, TrialSetup(settings, old.tree), TrialSetup(settings, new.tree), units.now())
    moved = {source: jobs[source] for source in moves if source in jobs}
    return ValidatedEdit(old, new, moves, moved, [difference.text for difference in found], list(same))


def store(session: Session, edit: ValidatedEdit, author: str, note: str, due: int | None = None) -> int:
    """Stores a validated edit, and returns the new version.

    The site must have been locked since the old tree was read. For a step of a dated edit, `due` is its date, from
    which the ledger counts it.
    """
    moves = [(source, edit.moves[source], jobs) for source, jobs in edit.moved_jobs.items()]
    version = save_budgets(session, edit.old, edit.new, author, note, edit.differences, moves=moves, due=due)
    session.get_one(RevisionRow, version).patch = list(edit.patch)
    upsert(session, JobMoveRow, [{"job_id": job, "budget_id": to} for _, to, jobs in moves for job in jobs])
    return version


def tree_without_edit(session: Session, version: int, budgets: Budgets) -> Budgets:
    """Returns the tree with one earlier edit undone. Later edits stay."""
    if (revision := session.get(RevisionRow, version)) is None:
        raise ProblemError(404, f"The tree has no version {version}.", "`allot budgets history` lists them.")
    if not revision.patch:
        cause = f"Version {version} created the site, only moved jobs, or was stored by an earlier release."
        raise ProblemError(409, cause, "Make the opposite change by hand.")
    patch = patches.undoing(patches.stored(revision.patch))
    if clashes := patches.clashes(budgets, patch):
        cause = f"A later edit changed the same thing: {describe_conflict(budgets, clashes[0])}."
        raise ProblemError(409, cause, "Revert that one first, or set it by hand.")
    return patches.applied(budgets, patch)


def describe_conflict(budgets: Budgets, clash: Alteration) -> str:
    path, now = budgets.tree.path(clash.budget), patches.aspects(budgets, clash.budget)
    if not now[patches.PRESENT]:
        return f"{path} is archived"
    return f"the {clash.aspect} of {path} is now {patches.in_words(budgets, clash.aspect, now.get(clash.aspect))}"


def check_version(session: Session, version: int) -> None:
    if version == (current := current_version(session)):
        return
    later = select(RevisionRow).where(RevisionRow.version > version).order_by(col(RevisionRow.version).desc())
    since = [f"{row.author}: {text}" for row in session.exec(later.limit(5)) for text in row.differences][:5]
    cause = f"This edit was made against version {version}, and the tree is at version {current}"
    remedy = "Read the tree again, and make the edit against that."
    raise ProblemError(409, f"{cause} ({'; '.join(since)})." if since else f"{cause}.", remedy, "version")


def check_rights(editor: UserRow, old: Budgets, new: Budgets, found: list[Difference]) -> None:
    # Roles as they were, so that an edit cannot grant the right that it needs.
    with_new_budgets = Budgets(new.tree, old.roles)
    for difference in [] if editor.admin else found:
        for budget in difference.decided_by:
            judge = old if budget in old.tree.budgets else with_new_budgets
            if not judge.manages(editor.name, budget):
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
