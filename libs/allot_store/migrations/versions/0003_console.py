"""Sessions and drafts for the console; edits that can be reverted, dated, asked for and previewed."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("site", sa.Column("simulated_until", sa.BigInteger()))
    op.add_column("revisions", sa.Column("patch", sa.JSON()))
    op.create_table(
        "sign_ins",
        *_required(digest=sa.String(), token_id=sa.String(), is_link=sa.Boolean(), expires_at=sa.BigInteger()),
        sa.PrimaryKeyConstraint("digest", name="pk_sign_ins"),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_sign_ins_token_id"),
    )
    op.create_table(
        "drafts",
        *_required(owner=sa.String(), patch=sa.JSON()),
        sa.PrimaryKeyConstraint("owner", name="pk_drafts"),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], name="fk_drafts_owner"),
    )
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "dated_edits",
        *_required(id=serial, author=sa.String(), note=sa.String(), state=sa.String(), since=sa.BigInteger()),
        *_required(patch=sa.JSON(), moves=sa.JSON(), differences=sa.JSON()),
        sa.Column("until", sa.BigInteger()),
        sa.Column("message", sa.String()),
        sa.PrimaryKeyConstraint("id", name="pk_dated_edits"),
    )
    op.create_table(
        "time_requests",
        *_required(id=serial, requester=sa.String(), budget_id=sa.String(), cluster=sa.String(), gpus=sa.Float()),
        *_required(reason=sa.String(), requested_at=sa.BigInteger(), state=sa.String()),
        sa.Column("until", sa.BigInteger()),
        sa.Column("decided_by", sa.String()),
        sa.Column("answer", sa.String()),
        sa.PrimaryKeyConstraint("id", name="pk_time_requests"),
    )
    op.create_table(
        "previews",
        *_required(id=sa.String(), owner=sa.String(), state=sa.String(), progress=sa.Float()),
        *_required(requested_at=sa.BigInteger(), touched_at=sa.BigInteger()),
        *_required(patch=sa.JSON(), moves=sa.JSON(), differences=sa.JSON()),
        sa.Column("message", sa.String()),
        sa.Column("result", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="pk_previews"),
    )
    for table in ("dated_edits", "time_requests", "previews"):
        op.create_index(f"ix_{table}_state", table, ["state"])


def _required(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]
