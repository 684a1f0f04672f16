"""Deleting, replacing and recomputing ranges of history, on both stores."""

import json
from datetime import datetime

import pytest

from tests.support.management import Manager
from tests.support.postgres import new_database
from tests.support.recorded_history import at
from tests.support.routes import envelope, route
from tests.support.server import run_headrace, wait_until

HOUR = 2800  # the first second of a whole hour
SIGNAL = "line 1/flow"  # no legal name for an attribute
TOTALS = {"aggregate": {"window": "1h", "fn": ["sum"]}}
CONFIG = {
    "routes": [
        route("raw", target="twin", subscribe=["ecv1/#"]),
        route("hourly", TOTALS, target="twin", subscribe=["ecv1/+/adapter/+/data/#"], twin={"type": "Total"}),
        route("flat", TOTALS, target="twin", twin={"type": "Flat", "id": "urn:flat:{topic[2]}"}),
        route("relay"),
    ]
}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, start_module_server):
    return start_module_server(
        CONFIG, flags=["--postgres", new_database()] if request.param == "postgres" else []
    )


@pytest.fixture(scope="module")
def api(server):
    return Manager(server)


def send(api, device, seconds, signal=SIGNAL):
    samples = [{"value": 1, "sourceTs": at(second)} for second in seconds]
    body = {"signal": {"id": signal, "unit": "MQH"}, "samples": samples}
    update = envelope("SouthboundSignalUpdate", body, device)
    api.publish(f"ecv1/{device}/adapter/main/data/flow", json.dumps(update))
    return f"urn:ngsi-ld:Device:{device}"


def values(api, entity, **params):
    rows = api.http.get("/twins/history", params={"entity": entity, **params}).json()
    start = datetime.fromisoformat(at(0))
    return [((datetime.fromisoformat(row["time"]) - start).total_seconds(), row["value"]) for row in rows]


def span(start, end):
    return {"from": at(start), "to": at(end)}


def test_range_is_deleted_from_chunks_pages_and_the_head(api):
    entity, other = send(api, "a", range(0, 12_000, 2)), send(api, "b", range(3000, 3010))
    send(api, "a", range(3000, 3010), "level")
    api.post("/twins/history/retention")  # which flushes the head
    send(api, "a", [999, 1001])
    answer = api.http.delete(
        "/twins/history", params={"entity": entity, "attribute": SIGNAL} | span(1000, 11_000)
    )
    assert answer.json() == {"deleted": 5001, "written": 0}
    left = [second for second, _ in values(api, entity, attribute=SIGNAL)]
    assert left == [*range(0, 1000, 2), 999, *range(11_000, 12_000, 2)]
    assert len(values(api, entity, attribute="level")) == len(values(api, other)) == 10
    assert ("history.delete", entity) in [(each["action"], each["target"]) for each in api.items("/audit")]


def test_recording_replaces_a_range_and_the_current_value(server, api, tmp_path):
    entity, file = send(api, "c", range(10)), tmp_path / "fixed.csv"
    file.write_text(f"time,{SIGNAL}\n{at(5)},50\n{at(9)},90\n")
    command = "twins", "replace-range", entity, file, "--from", at(3), "--yes", "--url", server.url
    assert run_headrace(*command).stdout == "Samples deleted: 7. Written: 2.\n"
    server.crash_and_restart()
    assert values(api, entity) == [(0, 1), (1, 1), (2, 1), (5, 50), (9, 90)]
    [current] = [each for each in api.get(f"/twins/entities/{entity}").values() if isinstance(each, dict)]
    assert (current["value"], current["unitCode"]) == (90, "MQH")


def test_refused_correction_changes_nothing(api):
    entity = send(api, "d", range(3))

    def refusal(samples, **members):
        body = (
            {"entity": entity, "series": [{"attribute": SIGNAL, "samples": samples}]} | span(0, 5) | members
        )
        return api.refusal("PUT", "/twins/history", body)

    assert refusal([{"time": at(5), "value": 1}]) == (400, f"the sample of {at(5)} is outside the range")
    assert refusal([{"time": "noon", "value": 1}])[0] == 400
    assert refusal([], to=at(0)) == (400, "to must be later than from")
    assert refusal([], entity="urn:x:none")[0] == 404
    assert api.refusal("DELETE", "/twins/history", entity=entity)[0] == 400
    assert api.refusal("DELETE", "/twins/history", entity=entity, attribute="typo", **span(0, 5))[0] == 404
    body = {"entity": [entity], "attribute": [SIGNAL]} | span(0, 5)
    for name, cause in (("raw", "its input"), ("relay", "writes to no twin"), ("flat", "does not subscribe")):
        status, detail = api.refusal("POST", "/twins/history/recompute", body | {"route": name})
        assert (status, cause in detail) == (409, True), detail
    assert len(values(api, entity)) == 3


def test_recomputing_replaces_whole_windows(server, api):
    entity, total = send(api, "e", range(HOUR, HOUR + 4 * 3600, 60)), "urn:ngsi-ld:Total:e"
    api.post("/routes/hourly/flush")
    ends = [HOUR + 3600 * hour for hour in (1, 2, 3, 4)]
    wait_until(lambda: values(api, total) == [(end, 60) for end in ends])
    wrong = span(ends[0] + 1800, ends[2] + 600)  # half an hour, a whole one, and ten minutes
    assert api.http.delete("/twins/history", params={"entity": entity} | wrong).json()["deleted"] == 100

    command = "twins", "recompute", entity, "--route", "hourly", "-a", SIGNAL, "--url", server.url
    done = run_headrace(*command, "--from", wrong["from"], "--to", wrong["to"])
    assert "Replaced: 3. Written: 2." in done.stdout, done.stderr
    expected = [(ends[0], 60), (ends[1], 30), (ends[3], 50)]
    assert values(api, total) == expected
    body = {"route": "hourly", "type": "Device", "entity": [entity], "attribute": [SIGNAL]} | wrong
    assert api.post("/twins/history/recompute", body)["replaced"] == 2
    assert values(api, total) == expected

    flat = body | {"route": "flat", "payload": "flat", "topic": "in/flat/{device}"} | span(HOUR, ends[3])
    assert api.post("/twins/history/recompute", flat | {"dryRun": True})["written"] == 3
    assert values(api, "urn:flat:e") == []
    api.post("/twins/history/recompute", flat)
    assert values(api, "urn:flat:e") == expected


def test_any_member_of_a_correction_is_answered(api):
    odd = ["", "\0", "é𝄞", "a/+#", 'urn:x:"\\', "id", "@context", "x" * 3000, "9" * 15, "-" + "9" * 15]
    odd += ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", None, 2**70, {"@value": None}]
    entity = send(api, "f", range(3))
    sample, named = (
        {"time": at(1), "value": 1, "quality": "GOOD"},
        {"attribute": SIGNAL, "datasetId": "", "unitCode": ""},
    )
    again = {"route": "hourly", "entity": [entity], "attribute": [SIGNAL], "topic": "", "type": ""} | span(
        0, 5
    )

    def replacing(series, **members):
        return "PUT", "/twins/history", {"entity": entity, "series": [series]} | span(0, 5) | members

    for value in odd:
        requests = [replacing(named | {"samples": [sample | {name: value}]}) for name in sample]
        requests += [replacing(named | {"samples": [sample], name: value}) for name in named]
        requests += [
            replacing(named | {"samples": [sample]}, **{name: value}) for name in ("entity", "from", "to")
        ]
        requests += [
            (
                "POST",
                "/twins/history/recompute",
                again | {name: [value] if isinstance(usual, list) else value},
            )
            for name, usual in again.items()
        ]
        requests.append(("POST", "/twins/erase", {"entities": [value]}))
        for method, path, body in requests:
            assert api.http.request(method, path, json=body).status_code < 500, body
