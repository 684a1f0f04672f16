"""A server with sources, as seen through its twins and its API."""

import httpx

from tests.support.server import wait_until

LIVE = {"id": "live", "subscribe": ["ecv1/+/+/+/data/#"], "target": "twin"}


def with_sources(*sources):
    return {"sources": [{"every": "100ms", "timeout": "20s"} | each for each in sources], "routes": [LIVE]}


def twin(server, device):
    return httpx.get(f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Device:{device}").json()


def shown(server, device):
    """The value and the quality of each signal."""
    signals = {name: each for name, each in twin(server, device).items() if isinstance(each, dict)}
    return {name: (each.get("value"), each["quality"]["value"]) for name, each in signals.items()}


def wait_to_show(server, device, **expected):
    seen = {}

    def holds():
        seen.update(shown(server, device))
        return {name: seen.get(name) for name in expected} == expected

    try:
        wait_until(holds, 60)
    except AssertionError:
        raise AssertionError(f"{device} shows {seen}, and its sources are {statuses(server)}") from None


def history(server, device, signal):
    """The value and the quality of each reading, oldest first."""
    asked = {"entity": f"urn:ngsi-ld:Device:{device}", "attribute": signal}
    rows = httpx.get(f"{server.url}/api/v1/twins/history", params=asked).raise_for_status().json()
    return [(row["value"], row["quality"]) for row in rows]


def statuses(server):
    return {each["name"]: each for each in httpx.get(f"{server.url}/api/v1/sources").json()["items"]}


def wait_for_error(server, source, words):
    return wait_until(
        lambda: words in (statuses(server)[source]["lastError"] or ""), 60, f"{words!r} from {source}"
    )


def write(server, source, signal, value):
    return httpx.post(f"{server.url}/api/v1/sources/{source}/write", json={"signal": signal, "value": value})
