"""Stores the long lists in a group's spec once, and has each member's spec refer to them.

The members wait for the jobs in those lists through one barrier, so that no cost grows with members times entries.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from sqlmodel import Session

from allot_core.api.model import BARRIER_MARK, Dependency
from allot_protocol.job_fields.conditions import is_alike_for_members
from allot_protocol.jobs.groups import STORED_ONCE
from allot_store.repositories.job_specs import StoredSpec, dependencies_in
from allot_store.tables.api import SharedListsRow

REFERENCE = "shared_lists"
"""The key in a spec that holds the id of its `SharedListsRow`."""
_MOST_IN_EACH_SPEC = 10


def with_lists_stored_once(session: Session, spec: dict[str, Any]) -> dict[str, Any]:
    """Stores a spec's lists if they are long, and returns the spec that each of the group's jobs is to get."""
    lists = {field: spec[field] for field in STORED_ONCE if field in spec}
    own: dict[str, list[str]] = {}
    for entry in spec.get("depends_on", ()):
        (lists if is_alike_for_members(entry) else own).setdefault("depends_on", []).append(entry)
    alternatives = sum(entry.count("|") for entry in lists.get("depends_on", ()))
    if sum(map(len, lists.values())) + alternatives <= _MOST_IN_EACH_SPEC:
        return spec
    session.add(row := SharedListsRow(lists=lists))
    session.flush()
    return {field: value for field, value in spec.items() if field not in lists} | own | {REFERENCE: row.id}


def lists_key(job_id: int, spec: Mapping[str, Any]) -> Hashable:
    """Returns a key that is equal for jobs which share their lists, so that work on those lists can be done once."""
    return (REFERENCE, spec[REFERENCE], *spec.get("depends_on", ())) if REFERENCE in spec else job_id


def awaited_by(session: Session, barrier: str) -> tuple[Dependency, ...]:
    """Returns all the dependencies that a barrier stands for, whether or not they have ended."""
    return dependencies_in(session.get_one(SharedListsRow, int(barrier.removeprefix(BARRIER_MARK))).lists)


class SharedLists:
    """Puts the shared lists back into stored specs. It reads each row once, and all its specs share that copy."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._rows: dict[int, dict[str, list[str]]] = {}
        self.barriers: dict[str, tuple[Dependency, ...]] = {}
        """Maps each barrier that `for_the_core` has named to the dependencies that it stands for."""

    def whole(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a copy of the spec as it was submitted."""
        whole = {**spec, **self._lists(spec)} if REFERENCE in spec else {**spec}
        if whole.pop(REFERENCE, None) and "depends_on" in spec:
            whole["depends_on"] = [*self._lists(spec).get("depends_on", ()), *spec["depends_on"]]
        return whole

    def for_the_core(self, spec: Mapping[str, Any]) -> StoredSpec:
        """Returns the spec with its lists of nodes, and with a barrier in the place of the jobs that it depends on."""
        stored = StoredSpec.model_validate(spec)
        if REFERENCE not in spec:
            return stored
        lists, barrier = self._lists(spec), f"{BARRIER_MARK}{spec[REFERENCE]}"
        if barrier not in self.barriers and (awaited := dependencies_in(lists)):
            self.barriers[barrier] = awaited
        nodes = {field: lists.get(field, []) for field in ("nodelist", "exclude")}
        return stored.model_copy(update=nodes | {"after": [barrier] if barrier in self.barriers else []})

    def _lists(self, spec: Mapping[str, Any]) -> dict[str, list[str]]:
        if (key := spec[REFERENCE]) not in self._rows:
            self._rows[key] = self._session.get_one(SharedListsRow, key).lists
        return self._rows[key]
