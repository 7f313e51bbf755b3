"""Queries and changes that several services share, a module for each kind of record.

Each works within the transaction of its caller.
"""

from allot_store.repositories.attempts import may_have_run, skipped_attempts
from allot_store.repositories.disabling import HELD_BY_DISABLING, hold_jobs, is_live_job_of, release_jobs, revoke_tokens
from allot_store.repositories.groups import (
    IS_CURRENT,
    count_states,
    group_id,
    group_number,
    load_groups,
    load_results,
    load_starts,
    result_if_ended,
)
from allot_store.repositories.identity import (
    IS_VALID,
    SignedIn,
    add_token,
    bearer_by_digest,
    bearer_of,
    digest,
    lock_enabled,
    new_secret,
    node_with_token,
    unknown_token,
)
from allot_store.repositories.job_ids import id_of_it_alone, job_named
from allot_store.repositories.job_names import PUBLIC_NAME, ids_by_name, name_for, name_holds
from allot_store.repositories.job_specs import (
    StoredSpec,
    as_submitted,
    dependencies_in,
    filtered_shape,
    is_sure_to_wait_for,
    new_job,
)
from allot_store.repositories.live_jobs import CURRENT_BUDGET, count_live, live_ids, live_jobs_by_budget
from allot_store.repositories.nodes import IS_PRESENT, admit_any_agent, enrol_node, health_of, joined_gpus, retire_node
from allot_store.repositories.revocations import RevocationCopier
from allot_store.repositories.settings import known_cluster, load_attempt_floor, load_settings, lock_site, site_row
from allot_store.repositories.shared_lists import REFERENCE, SharedLists, awaited_by, lists_key, with_lists_stored_once
from allot_store.repositories.spans import DEMAND, ENTITLEMENT, load_charges, load_demand, load_levels

__all__ = [
    "CURRENT_BUDGET",
    "DEMAND",
    "ENTITLEMENT",
    "HELD_BY_DISABLING",
    "IS_CURRENT",
    "IS_PRESENT",
    "IS_VALID",
    "PUBLIC_NAME",
    "REFERENCE",
    "RevocationCopier",
    "SharedLists",
    "SignedIn",
    "StoredSpec",
    "add_token",
    "admit_any_agent",
    "as_submitted",
    "awaited_by",
    "bearer_by_digest",
    "bearer_of",
    "count_live",
    "count_states",
    "dependencies_in",
    "digest",
    "enrol_node",
    "filtered_shape",
    "group_id",
    "group_number",
    "health_of",
    "hold_jobs",
    "id_of_it_alone",
    "ids_by_name",
    "is_live_job_of",
    "is_sure_to_wait_for",
    "job_named",
    "joined_gpus",
    "known_cluster",
    "lists_key",
    "live_ids",
    "live_jobs_by_budget",
    "load_attempt_floor",
    "load_charges",
    "load_demand",
    "load_groups",
    "load_levels",
    "load_results",
    "load_settings",
    "load_starts",
    "lock_enabled",
    "lock_site",
    "may_have_run",
    "name_for",
    "name_holds",
    "new_job",
    "new_secret",
    "node_with_token",
    "release_jobs",
    "result_if_ended",
    "retire_node",
    "revoke_tokens",
    "site_row",
    "skipped_attempts",
    "unknown_token",
    "with_lists_stored_once",
]
