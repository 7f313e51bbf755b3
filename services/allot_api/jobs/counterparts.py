"""Narrows each `corresponding:GROUP` of a group's member to that group's member of the same number."""

from typing import Any

from sqlmodel import Session, col, select

from allot_protocol.job_fields.conditions import CORRESPONDING, Condition, with_ids_replaced
from allot_store.repositories import IS_CURRENT, group_number
from allot_store.tables import JobRow


class Counterparts:
    """Pairs members with those of earlier groups, each of which it reads once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._members: dict[int, dict[int | None, int]] = {}

    def paired(self, spec: dict[str, Any], member: int | None) -> dict[str, Any]:
        """Returns the member's spec. Where it has no counterpart, it goes on waiting for the whole group."""
        if member is None or not any(CORRESPONDING in entry for entry in spec.get("depends_on", ())):
            return spec

        def narrowed(condition: Condition) -> str:
            if condition.kind != CORRESPONDING or (group := group_number(condition.id)) is None:
                return condition.id
            return str(self._members_of(group).get(member, condition.id))

        return spec | {"depends_on": with_ids_replaced(spec["depends_on"], narrowed)}

    def _members_of(self, group: int) -> dict[int | None, int]:
        if group not in self._members:
            members = select(JobRow.member, JobRow.id).where(col(JobRow.group_id) == group, IS_CURRENT)
            self._members[group] = dict(self._session.exec(members).all())
        return self._members[group]
