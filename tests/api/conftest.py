import pytest

from rltui.api.arguments import host_named


@pytest.fixture(autouse=True)
def no_connection_is_kept():
    yield
    host_named("box").close()
    host_named.cache_clear()
