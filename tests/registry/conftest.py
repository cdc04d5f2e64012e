from tests.support.registries import database_url, registry  # noqa: F401
