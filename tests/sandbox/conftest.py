import secrets

import pytest

from shardline.topics.provision import ensure_topics
from tests.support.action_contract import check
from tests.support.chat import open_chat, sandbox_settings
from tests.support.platform import in_own_task


@pytest.fixture(scope="session")
def provisioned(kafka, tmp_path_factory):
    prefix = f"t{secrets.token_hex(4)}."
    settings = sandbox_settings(kafka, prefix, tmp_path_factory.mktemp("sandbox"))
    ensure_topics(settings)
    return settings


@pytest.fixture
def settings(provisioned, tmp_path):
    """For a sandbox with a file of its own. Its servers' ids keep its commits apart."""
    return provisioned.model_copy(update={"sandbox_database": tmp_path / "sandbox.db"})


@pytest.fixture(scope="module")
async def shared_chat(provisioned):
    async with in_own_task(open_chat(provisioned)) as chat:
        yield chat


@pytest.fixture
def chat(shared_chat):
    """Every exchange that a test has with the action API is held against its document."""
    shared_chat.exchanges.clear()
    yield shared_chat
    for exchange in shared_chat.exchanges:
        check(exchange)
