"""Undoes as much of a dated edit as the tree still allows, so that nobody keeps a share by obstructing its end."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import Session

from allot_budget.edits import applying
from allot_budget.edits.residency import region_exits
from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits import Budgets, patches
from allot_store.budget_edits.patches import NAME, PRESENT, ROLE_OF, SHARE, SHARE_IN, Alteration, Patch, aspects
from allot_store.repositories import load_settings
from allot_store.tables import UserRow


class RevertResult(NamedTuple):
    """Holds the edit that ends a dated edit, and says what it could not undo."""

    edit: applying.ValidatedEdit
    left: list[str]
    """These sentences say what is not as it was before the dated edit."""
    is_whole: bool
    """This says whether everything was undone, apart from what a later edit set on purpose."""


def revert_dated_edit(
    session: Session, actor: UserRow, old: Budgets, undo: Patch, lasting: Patch, suffix: str
) -> RevertResult:
    """Returns the edit that applies as much of `undo` as possible.

    `lasting` is what it would also undo, had that not been set permanently meanwhile.
    """

    def examined(patch: Patch) -> applying.ValidatedEdit:
        new = patches.applied(old, patch)
        # Else a budget that was moved in for a day could carry others' work out of its regions.
        applying.check_rights(actor, old, new, list(region_exits(old.tree, new.tree, {})))
        return applying.validate_edit(session, None, old, new, {})

    clusters = {SHARE_IN + name for name in load_settings(session).cluster_names}
    undo = [
        each
        for each in undo
        if not (each.aspect.startswith(SHARE_IN) and each.after is not None) or each.aspect in clusters
    ]
    set_again = [each for each in undo if aspects(old, each.budget).get(each.aspect) not in (each.before, each.after)]
    set_for_good = [each for each in lasting if aspects(old, each.budget).get(each.aspect) != each.after]
    left = [f"A later edit stands: {applying.describe_conflict(old, each)}." for each in set_again + set_for_good]
    undo = [each for each in undo if each not in set_again]
    try:
        return RevertResult(examined(undo), left, True)
    except ProblemError:
        possible = [each for each in undo if not each.is_structural]

    for key in reversed(old.tree.lineage):
        cause = None
        for way, result in _fallbacks(
            old, [each for each in undo if each.is_structural and each.budget == key], suffix
        ):
            try:
                examined(possible + way)
            except ProblemError as refusal:
                cause = cause or refusal.cause
                continue
            possible += way
            left[:0] = [f"{old.tree.path(key)} {result}. {cause}"] if cause else []
            break
    return RevertResult(examined(possible), left, False)


def _fallbacks(old: Budgets, undo: Patch, suffix: str) -> Iterator[tuple[Patch, str]]:
    """Yields the ways to undo one budget's move, renaming or creation, from the most complete to the least."""
    if not undo:
        return
    yield undo, ""
    key, now = undo[0].budget, aspects(old, undo[0].budget)
    if any(each.aspect == PRESENT and not each.after for each in undo):
        granted = (aspect for aspect in now if aspect.startswith((SHARE_IN, ROLE_OF)))
        nothing = [Alteration(key, SHARE, now[SHARE], 0), *(Alteration(key, each, now[each], None) for each in granted)]
        yield nothing, "stays, with no share and no people"
    else:
        name = f"{next((each.after for each in undo if each.aspect == NAME), now[NAME])[:40]}-{suffix}"
        yield [*undo, Alteration(key, NAME, now[NAME], name)], f"went back under the name {name}"
    yield [], "stays as it is"
