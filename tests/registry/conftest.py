import pytest

from tests.support.outbox import drain
from tests.support.registries import database_url, registry  # noqa: F401


@pytest.fixture
async def bot(registry):  # noqa: F811
    application, _ = await registry.create_application("pinger", actor="test")
    await drain(registry)
    return application.id
