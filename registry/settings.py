"""Where the registry's database is."""

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

_FORMS = "expected sqlite:///path or postgresql://user:password@host/name"


class RegistrySettings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True)

    database: SecretStr
    """The registry: `sqlite:///path` or `postgresql://user:password@host/name`."""
    database_timeout: float = Field(5, gt=0, le=3600)
    """Seconds that one registry call may take, the wait for a connection included."""
    database_connections: int = Field(8, ge=1, le=1000)
    """The most connections that one process opens."""

    @field_validator("database")
    @classmethod
    def _url(cls, value: SecretStr) -> SecretStr:
        try:
            url = make_url(value.get_secret_value())
        except (ArgumentError, ValueError):
            raise ValueError(_FORMS) from None
        if url.drivername == "sqlite":
            if url.host or url.database in (None, "", ":memory:"):
                raise ValueError("expected sqlite:///relative/path or sqlite:////absolute/path")
        elif url.drivername not in ("postgresql", "postgres"):
            raise ValueError(_FORMS)
        elif "@" in f"{url.host}{url.database}":
            # The rest of the password would be taken for the host, and shown in errors.
            raise ValueError("write an @ in the password as %40")
        return value
