"""Undoes as much of a dated edit as the tree allows by now, so that nobody keeps a share by standing in the way."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import Session

from allot_budget.edits import applying
from allot_budget.edits.residency import departures
from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits import patches
from allot_store.budget_edits.patches import NAME, PRESENT, ROLE_OF, SHARE, SHARE_IN, Alteration, Patch, aspects
from allot_store.budget_edits.tree import Budgets
from allot_store.repositories.settings import load_settings
from allot_store.tables.api import UserRow


class TakenBack(NamedTuple):
    edit: applying.Examined
    left: list[str]
    """Sentences on what is not as it was."""
    is_whole: bool
    """But for what was set again on purpose."""


def taken_back(session: Session, actor: UserRow, old: Budgets, undo: Patch, lasting: Patch, suffix: str) -> TakenBack:
    """`lasting` is what it would undo, had that not been set for good meanwhile."""

    def examined(patch: Patch) -> applying.Examined:
        new = patches.applied(old, patch)
        # Else a budget that was moved in for a day could carry others' work out of its regions.
        applying.check_rights(actor, old, new, list(departures(old.tree, new.tree, {})))
        return applying.examine(session, None, old, new, {})

    clusters = {SHARE_IN + name for name in load_settings(session).cluster_names}
    undo = [
        each
        for each in undo
        if not (each.aspect.startswith(SHARE_IN) and each.after is not None) or each.aspect in clusters
    ]
    set_again = [each for each in undo if aspects(old, each.budget).get(each.aspect) not in (each.before, each.after)]
    set_for_good = [each for each in lasting if aspects(old, each.budget).get(each.aspect) != each.after]
    left = [f"A later edit stands: {applying.clash_in_words(old, each)}." for each in set_again + set_for_good]
    undo = [each for each in undo if each not in set_again]
    try:
        return TakenBack(examined(undo), left, True)
    except ProblemError:
        possible = [each for each in undo if not each.is_structural]

    for key in reversed(old.tree.lineage):
        cause = None
        for way, result in _ways(old, [each for each in undo if each.is_structural and each.budget == key], suffix):
            try:
                examined(possible + way)
            except ProblemError as refusal:
                cause = cause or refusal.cause
                continue
            possible += way
            left[:0] = [f"{old.tree.path(key)} {result}. {cause}"] if cause else []
            break
    return TakenBack(examined(possible), left, False)


def _ways(old: Budgets, undo: Patch, suffix: str) -> Iterator[tuple[Patch, str]]:
    """To undo one budget's place, name and presence, from the best to the least."""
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
