import pytest

from tests.support.endpoint import dead_url, endpoint  # noqa: F401


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"twins": {"notifications": {"retryFirst": "20ms", "retryLongest": "100ms"}}})
