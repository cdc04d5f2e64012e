"""Owners, profiles, limits, signing keys, deletion, and withholding content in one server."""

import sqlalchemy as sa
from alembic import op

revision = "003"
down_revision = "002"


def upgrade() -> None:
    for column in (
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("description", sa.Text, nullable=False, server_default=""),
        sa.Column("icon", sa.Text),
        sa.Column("avatar", sa.Text),
        sa.Column("tags", sa.Text),
        sa.Column("public", sa.Boolean, nullable=False, server_default=sa.true()),
        sa.Column("install_permissions", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("requested_intents", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("verify_key", sa.Text, nullable=False, server_default=""),
        sa.Column("sealed_key", sa.LargeBinary),
        sa.Column("requests_per_second", sa.Integer),
        sa.Column("bucket_factor", sa.Integer, nullable=False, server_default="1"),
        sa.Column("identifies_per_day", sa.Integer),
        sa.Column("deleted", sa.Boolean, nullable=False, server_default=sa.false()),
    ):
        op.add_column("applications", column)
    op.create_index("applications_by_owner", "applications", ["owner_id"])
    op.add_column(
        "installations",
        sa.Column("withholds_content", sa.Boolean, nullable=False, server_default=sa.false()),
    )
