"""The first notification does not wait for the HTTP client to load."""

from pathlib import Path

import httpx
import pytest


def has_loaded_the_client(server):
    return "/aiohttp/" in Path(f"/proc/{server.process.pid}/maps").read_text()


@pytest.mark.embedded_store
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it needs /proc")
def test_the_client_is_loaded_once_there_is_a_subscription_and_not_before(start_server):
    server = start_server()
    assert not has_loaded_the_client(server)
    subscription = {
        "type": "Subscription",
        "entities": [{"type": "Pump"}],
        "notification": {"endpoint": {"uri": "http://127.0.0.1:9/"}},
    }
    httpx.post(f"{server.url}/ngsi-ld/v1/subscriptions", json=subscription, timeout=20).raise_for_status()
    assert has_loaded_the_client(server)
    server.crash_and_restart()
    assert has_loaded_the_client(server)
