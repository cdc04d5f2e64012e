"""Where the chat service's action API and Redis are."""

from pydantic import AnyHttpUrl, BaseModel, ConfigDict, Field, SecretStr, field_validator


class ChatSettings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    chat_url: AnyHttpUrl
    """The base URL of the chat service's action API."""
    chat_secret: SecretStr = Field(min_length=16)
    """The bearer token that Shardline presents to the action API."""
    chat_timeout: float = Field(5, gt=0)
    """Seconds to wait for the action API."""


class RedisSettings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    redis: SecretStr
    """Redis's URL: `redis://`, `rediss://` or `unix://`."""

    @field_validator("redis")
    @classmethod
    def _scheme(cls, value: SecretStr) -> SecretStr:
        if not value.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("expected a URL such as redis://127.0.0.1:6379")
        return value
