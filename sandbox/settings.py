"""The sandbox's settings."""

from pathlib import Path

from pydantic import Field, SecretStr

from shardline.topics.settings import KafkaSettings


class SandboxSettings(KafkaSettings):
    sandbox_database: Path
    """The sandbox's SQLite file. It is made if it is absent."""
    chat_secret: SecretStr = Field(min_length=16)
    """The bearer token that the action API asks for."""
    sandbox_token: SecretStr = Field(min_length=16)
    """The bearer token that the test API asks for."""
