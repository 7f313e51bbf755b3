"""The stored budget tree, and edits to it. An edit is kept as a patch, so that it can be undone or made later."""

from allot_store.budget_edits.bookings import (
    END_THEM_FIRST,
    check_bookings_still_fit,
    check_settings_keep_bookings,
    is_live_booking,
    load_bounds,
    load_claims,
)
from allot_store.budget_edits.changes import after_changes, after_file, as_specs, named_by
from allot_store.budget_edits.future import (
    ACTIVE,
    APPROVED,
    PENDING,
    FutureEdit,
    as_grant,
    load_dated,
    load_grants,
    overridden_aspects,
    standing_grants,
)
from allot_store.budget_edits.named_in_settings import limits_by_path, with_budget_ids, with_budget_paths
from allot_store.budget_edits.rules import CALENDAR, ORDER, REGIONS, rule_in_words, rules_of
from allot_store.budget_edits.tree import (
    MANAGER,
    MEMBER,
    Budgets,
    current_version,
    load_budgets,
    load_tree,
    save_budgets,
)

__all__ = [
    "ACTIVE",
    "APPROVED",
    "CALENDAR",
    "END_THEM_FIRST",
    "MANAGER",
    "MEMBER",
    "ORDER",
    "PENDING",
    "REGIONS",
    "Budgets",
    "FutureEdit",
    "after_changes",
    "after_file",
    "as_grant",
    "as_specs",
    "check_bookings_still_fit",
    "check_settings_keep_bookings",
    "current_version",
    "is_live_booking",
    "limits_by_path",
    "load_bounds",
    "load_budgets",
    "load_claims",
    "load_dated",
    "load_grants",
    "load_tree",
    "named_by",
    "overridden_aspects",
    "rule_in_words",
    "rules_of",
    "save_budgets",
    "standing_grants",
    "with_budget_ids",
    "with_budget_paths",
]
