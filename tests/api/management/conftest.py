import pytest

from tests.support.management import Manager


@pytest.fixture(scope="module")
def api(server):
    manager = Manager(server)
    yield manager
    manager.http.close()
