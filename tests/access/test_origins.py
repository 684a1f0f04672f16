"""Pages of other sites cannot use the HTTP port, nor its WebSockets."""

import httpx
import pytest
import websocket

FRIEND = "https://hmi.example.com"


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"access": {"origins": [FRIEND], "hosts": ["plant.example.com"]}})


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "OWN"}, 200),
        ({"Origin": FRIEND}, 200),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": FRIEND + ".evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Host": "evil.example:9090"}, 403),
        ({"Host": "plant.example.com:9090"}, 200),
        ({"Host": "headrace:9090"}, 200),
        ({"Host": "[::1]:9090"}, 200),
    ],
    ids=str,
)
def test_request(server, headers, status):
    headers = {name: value.replace("OWN", server.url) for name, value in headers.items()}
    answer = httpx.get(f"{server.url}/ngsi-ld/v1/types", headers=headers, verify=False)
    assert answer.status_code == status
    shared_with = FRIEND if headers.get("Origin") == FRIEND else None
    assert answer.headers.get("Access-Control-Allow-Origin") == shared_with


def test_preflight(server):
    asking = {"Access-Control-Request-Method": "PATCH", "Access-Control-Request-Headers": "authorization"}
    answer = httpx.options(f"{server.url}/ngsi-ld/v1/entities", headers={"Origin": FRIEND, **asking})
    assert (answer.status_code, answer.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert httpx.options(server.url, headers={"Origin": "https://evil.example", **asking}).status_code == 403


@pytest.mark.parametrize("path", ["/mqtt", "/stomp", "/ws"])
def test_websocket(server, path):
    url = f"ws://127.0.0.1:{server.http_port}{path}"
    websocket.create_connection(url, origin=FRIEND).close()
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        websocket.create_connection(url, origin="https://evil.example")
