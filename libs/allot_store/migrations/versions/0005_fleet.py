"""Nodes' health and history, maintenance windows, rollouts, service tokens and OpenID Connect."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_BIG, _TEXT, _JSON = sa.BigInteger(), sa.String(), sa.JSON()
_SERIAL = _BIG.with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, name, kind in (
        ("node_status", "health", _JSON),
        ("tokens", "scope", _TEXT),
        ("tokens", "expires_at", _BIG),
        ("users", "subject", _TEXT),
    ):
        op.add_column(table, sa.Column(name, kind))
    op.create_index("ix_users_subject", "users", ["subject"], unique=True)

    op.create_table(
        "node_events",
        *_required(id=_SERIAL, node=_TEXT, at=_BIG, kind=_TEXT, text=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_node_events"),
    )
    op.create_index("ix_node_events_node_id", "node_events", ["node", "id"])
    op.create_table(
        "maintenance_windows",
        *_required(id=_SERIAL, author=_TEXT, nodes=_JSON, length=_BIG, reason=_TEXT, since=_BIG),
        *_optional(cluster=_TEXT, repeat=_TEXT, zone=_TEXT, cancelled_by=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_maintenance_windows"),
    )
    op.create_table(
        "rollouts",
        *_required(id=_SERIAL, author=_TEXT, created_at=_BIG, nodes=_JSON, command=_JSON, reboot=sa.Boolean()),
        *_required(at_once=sa.Integer(), timeout=_BIG, takes_drained=sa.Boolean()),
        *_optional(cancelled_by=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_rollouts"),
    )
    op.create_table(
        "rollout_status",
        *_required(rollout_id=_BIG, state=_TEXT, message=_TEXT, done=_JSON),
        sa.PrimaryKeyConstraint("rollout_id", name="pk_rollout_status"),
        sa.ForeignKeyConstraint(["rollout_id"], ["rollouts.id"], name="fk_rollout_status_rollout_id"),
    )


def _required(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]
