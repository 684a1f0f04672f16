from contextlib import ExitStack, closing

import pytest

from tests.support.endpoint import dead_url, endpoint, register  # noqa: F401
from tests.support.tenant import Tenant, done


class Peer(Tenant):
    """Each tenant is a context source of its own, so one server can play a whole federation."""

    def __init__(self, url):
        super().__init__(url)
        self.url = url
        self.create("urn:x:first", "First")
        done(self.delete("/entities/urn:x:first"))

    def register_at(self, client, *what, **members):
        return register(client, self.url, *what, tenant=self.name, **members)


@pytest.fixture(scope="module")
def server(start_module_server):
    """Its pages are short, so that a few entities and instances fill several."""
    federation = {"pageSize": 3, "entitiesMax": 20, "responseBytesMax": 100_000, "timeout": "60s"}
    return start_module_server({"twins": {"federation": federation, "history": {"instancesPerPage": 10}}})


@pytest.fixture
def new_peer(server):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Peer(server.url)))


@pytest.fixture
def peer(new_peer):
    return new_peer()
