import httpx
import pytest

from tests.support.routes import Client, route


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"routes": [route("r")], "broker": {"messageBytesMax": 1000}})


def post(server, path, body=b"1", **headers):
    return httpx.post(f"{server.url}/api/v1/publish{path}", content=body, headers=headers)


def test_post_reaches_routes_and_a_resend_counts_once(server):
    producer = {"Producer-Id": "logger", "Producer-Seq": "1"}
    with Client(server.mqtt_port, "out/#") as client:
        answers = [
            post(server, "/in/r/a%20b", b"21.5", **producer),
            post(server, "/in/r", b"21.5", **producer),
            post(server, "?topic=in/r", b"2"),
            post(server, "/nobody"),
        ]
        assert [each.json()["outcome"] for each in answers] == ["routed", "duplicate", "routed", "unrouted"]
        assert client.results() == [21.5, 2]


def test_retained_post_keeps_its_content_type(server):
    post(server, "/kept?retain=true", b"on", **{"Content-Type": "text/plain"}).raise_for_status()
    with Client(server.mqtt_port, "kept") as client:
        message = client.message()
    assert (message.payload, message.retain, message.properties.ContentType) == (b"on", True, "text/plain")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("", 400, "give the topic"),
        ("/a?topic=b", 400, "give the topic"),
        ("/a/%23", 400, "wildcards"),
        ("/$SYS/x", 400, "leading $"),
        ("/a?retain=yes", 400, "false or true"),
        ("/a?qos=1", 400, "not a parameter"),
        ("/a?namespace=other", 404, "no namespace"),
    ],
)
def test_bad_request_names_its_cause(server, path, status, cause):
    answer = post(server, path)
    assert (answer.status_code, cause in answer.json()["detail"]) == (status, True)


def test_broker_limits_apply(server):
    assert post(server, "/a", b"1" * 1001).status_code == 413
    assert "producer id" in post(server, "/a", **{"Producer-Seq": "1"}).json()["detail"]
