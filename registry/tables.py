"""The tables as they are now. Each change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

METADATA = MetaData()

APPLICATIONS = Table(
    "applications",
    METADATA,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("approved_intents", BigInteger, nullable=False),
    Column("declared_intents", BigInteger, nullable=False),
    Column("token_salt", LargeBinary, nullable=False),
    Column("token_digest", LargeBinary, nullable=False),
    Column("token_generation", BigInteger, nullable=False),
    Column("spread", Integer, nullable=False),
    Column("suspended", Boolean, nullable=False),
    Column("version", BigInteger, nullable=False),
)

INSTALLATIONS = Table(
    "installations",
    METADATA,
    Column("application_id", BigInteger, ForeignKey("applications.id"), primary_key=True),
    Column("server_id", BigInteger, primary_key=True),
    Column("status", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("permissions", BigInteger, nullable=False),
    Column("generation", BigInteger, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("floor", BigInteger, nullable=False),
    Column("requested", BigInteger, nullable=False),
    Column("joined_at", BigInteger),
    Column("role_permissions", BigInteger, nullable=False),
    Index("installations_by_server", "server_id"),
)

OUTBOX = Table(
    "outbox",
    METADATA,
    # SQLite numbers rows by itself only in a column declared INTEGER.
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("application_id", BigInteger, nullable=False),
    Column("server_id", BigInteger, nullable=False),
    Column("destination", Text, nullable=False),
    Column("work", Text, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("lease", Text),
    Column("attempts", Integer, nullable=False),
    Column("error", Text),
    Index("outbox_by_queue", "application_id", "server_id", "destination", "id"),
    Index("outbox_by_due", "destination", "due_at", "id"),
    sqlite_autoincrement=True,
)
