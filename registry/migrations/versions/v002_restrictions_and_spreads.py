"""Numbered restrictions, and the spreads that an application had before."""

import sqlalchemy as sa
from alembic import op

revision = "002"
down_revision = "001"


def upgrade() -> None:
    for name in ("earlier_spreads", "retired_spreads"):
        op.add_column("applications", sa.Column(name, sa.Text))
    op.create_table(
        "spread_holds",
        sa.Column(
            "application_id", sa.BigInteger, sa.ForeignKey("applications.id"), primary_key=True
        ),
        sa.Column("spread", sa.Integer, primary_key=True),
        sa.Column("held_until", sa.BigInteger),
    )
    op.create_table(
        "restriction_counter",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("latest", sa.BigInteger, nullable=False),
    )
    op.execute("INSERT INTO restriction_counter VALUES (1, 0)")
    for table, key, restricted in (
        ("applications", ["id"], "token_generation > 1 OR suspended OR spread > 1"),
        ("installations", ["application_id", "server_id"], "floor > 0"),
    ):
        op.add_column(table, sa.Column("restriction", sa.BigInteger))
        op.create_index(f"{table}_by_restriction", table, ["restriction"])
        _number_existing(table, key, restricted)


def _number_existing(name: str, key: list[str], restricted: str) -> None:
    table = sa.table(name, *map(sa.column, [*key, "restriction"]))
    counter = sa.table("restriction_counter", sa.column("latest", sa.BigInteger))
    number = sa.select(counter.c.latest).scalar_subquery() + sa.func.row_number().over()
    rows = sa.select(table, number.label("number")).where(sa.text(restricted)).subquery()
    same = (table.c[column] == rows.c[column] for column in key)
    op.execute(sa.update(table).where(*same).values(restriction=rows.c.number))
    count = sa.select(sa.func.count(table.c.restriction)).scalar_subquery()
    op.execute(sa.update(counter).values(latest=counter.c.latest + count))
