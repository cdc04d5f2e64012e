"""Fixtures that give a test an empty registry, once on each database. Import them by name."""

import pytest

from shardline.registry.settings import RegistrySettings
from shardline.registry.store import open_registry


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'registry.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
async def registry(database_url):
    async with open_registry(RegistrySettings(database=database_url)) as opened:
        yield opened
