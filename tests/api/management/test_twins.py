import csv
import io

import httpx
import pandas
import pytest

from tests.support.endpoint import Endpoint
from tests.support.management import part
from tests.support.routes import START_MS, Client, route, update
from tests.support.server import wait_until

METER = "urn:ngsi-ld:Meter:m"
ODD_ID = "urn:ngsi-ld:Valve:a/b(1)#c"


@pytest.fixture(scope="module")
def server(start_module_server):
    twin = {"type": "Meter", "id": "urn:ngsi-ld:Meter:{identity.device}"}
    return start_module_server({"routes": [route("r", target="twin", twin=twin)]})


@pytest.fixture(scope="module")
def ngsi(server):
    with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1") as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def twins(server, ngsi):
    for number, entity_id in enumerate([*(f"urn:ngsi-ld:Valve:V{n}" for n in range(5)), ODD_ID]):
        place = {"type": "Point", "coordinates": [number, 50]}
        entity = {"id": entity_id, "type": "Valve", "opening": number * 10, "location": place}
        ngsi.post("/entities", json=entity).raise_for_status()
    with Client(server.mqtt_port) as client:
        samples = [update(n, signal="Volume Flow", device="m", at_ms=START_MS + 500 * n) for n in range(600)]
        client.publish("in/r", *samples)
        notes = ["=1+1", "-2", 'a,"b"\nc', -2, {"x": 1}]
        for number, note in enumerate(notes):
            client.publish("in/r", update(note, signal="note", device="m", at_ms=START_MS + number))


def history(api, **params):
    return api.get("/twins/history", entity=METER, **params)


def test_types_are_counted(api):
    assert {"type": "Valve", "count": 6, "attributes": ["location", "opening"]} in api.items("/twins/types")


def test_search_by_q_type_and_id(api):
    found = api.get("/twins/entities", type="Valve", q="opening>=20", limit=2, offset=1)
    assert (found["total"], [each["opening"]["value"] for each in found["items"]]) == (4, [30, 40])
    assert [each["id"] for each in api.items("/twins/entities", search="A/B(1")] == [ODD_ID]
    assert api.get("/twins/entities")["total"] == 7
    assert api.get(f"/twins/entities/{part(ODD_ID)}")["opening"]["value"] == 50


def test_locations_within_a_box(api):
    found = api.get("/twins/locations", bbox="0.5,49,3.5,51", limit=2)
    assert ([each["geometry"]["coordinates"][0] for each in found["items"]], found["more"]) == ([1, 2], True)
    assert len(api.items("/twins/locations", bbox="-400,-100,400,100")) == 6


def test_samples_by_signal_id_and_range(api):
    rows = history(
        api, attribute="Volume Flow", to=START_MS + 1500, **{"from": "2023-11-14T23:14:00.5+01:00"}
    )
    assert [(row["time"], row["value"], row["quality"]) for row in rows] == [
        ("2023-11-14T22:14:00.500Z", 1, "GOOD"),
        ("2023-11-14T22:14:01.000Z", 2, "GOOD"),
    ]
    assert history(api, **{"from": "now-1h"}) == []


def test_buckets(api):
    rows = history(api, attribute="Volume Flow", bucket="1m", fn="max,avg,count")
    assert [(row["value"], row["max"], row["avg"], row["count"]) for row in rows] == [
        (120 * n + 119, 120 * n + 119, 120 * n + 59.5, 120) for n in range(5)
    ]


@pytest.mark.parametrize(("points", "bucket", "rows"), [(600, None, 600), (100, "5s", 60), (5, "1m", 5)])
def test_points_choose_the_bucket(api, points, bucket, rows):
    answer = api.http.get(
        "/twins/history", params={"type": "Meter", "attribute": "Volume Flow", "points": points}
    )
    assert (answer.headers.get("headrace-bucket"), len(answer.json())) == (bucket, rows)


def test_pandas_reads_both_formats_as_they_are(server):
    url = f"{server.url}/api/v1/twins/history?entity={METER}&attribute=Volume+Flow"
    for frame in (pandas.read_csv(url + "&format=csv", parse_dates=["time"]), pandas.read_json(url)):
        assert frame["value"].sum() == sum(range(600))
        times = pandas.to_datetime(frame["time"])
        assert times.iloc[-1] == pandas.Timestamp(START_MS + 299_500, unit="ms", tz="UTC")


def test_text_stays_text_in_a_spreadsheet(api):
    text = api.http.get("/twins/history", params={"entity": METER, "attribute": "note", "format": "csv"}).text
    values = [row["value"] for row in csv.DictReader(io.StringIO(text))]
    assert values == ["'=1+1", "'-2", 'a,"b"\nc', "-2", '{"x":1}']


def test_subscription_shows_its_last_failure_and_no_secret(api, ngsi):
    with Endpoint(503) as endpoint:
        uri = endpoint.url.replace("//", "//user:hunter2@")
        receiver = {"uri": uri, "receiverInfo": [{"key": "X-Key", "value": "hunter2"}]}
        subscription = {"type": "Subscription", "entities": [{"type": "Valve"}]}
        ngsi.post(
            "/subscriptions", json=subscription | {"notification": {"endpoint": receiver}}
        ).raise_for_status()
        ngsi.patch("/entities/urn:ngsi-ld:Valve:V0/attrs/opening", json={"value": 1}).raise_for_status()
        [row] = wait_until(lambda: [each for each in api.items("/twins/subscriptions") if each["failure"]])
    assert ("503" in row["failure"], row["backlog"], row["types"]) == (True, 1, ["Valve"])
    assert "hunter2" not in str(row)
    assert api.get("/overview")["twins"]["failingSubscriptions"] == 1


def test_registrations_are_listed_without_secrets(api, ngsi):
    with Endpoint() as endpoint:
        registration = {
            "type": "ContextSourceRegistration",
            "endpoint": endpoint.url,
            "information": [{"entities": [{"type": "Weir"}]}],
            "contextSourceInfo": [{"key": "Authorization", "value": "hunter2"}],
        }
        ngsi.post("/csourceRegistrations", json=registration).raise_for_status()
        [row] = api.items("/twins/registrations", search=endpoint.url)
    assert (row["types"], row["mode"], "hunter2" in str(row)) == (["Weir"], "inclusive", False)


@pytest.mark.parametrize(
    ("path", "params", "status", "cause"),
    [
        ("entities", {"q": "opening>"}, 400, "q"),
        ("entities/urn:none", {}, 404, "no entity"),
        ("locations", {"bbox": "1,2,3"}, 400, "bbox"),
        ("locations", {"bbox": "nan,2,3,4"}, 400, "bbox"),
        ("history", {}, 400, "entity or a type"),
        ("history", {"entity": METER, "from": "yesterday"}, 400, "from"),
        ("history", {"entity": METER, "from": "now", "to": "0"}, 400, "earlier"),
        ("history", {"entity": METER, "bucket": "0s"}, 400, "bucket"),
        ("history", {"entity": METER, "bucket": "1m", "points": 5}, 400, "either"),
        ("history", {"entity": METER, "fn": "mode"}, 400, "is not a function"),
    ],
)
def test_bad_request_names_its_cause(api, path, params, status, cause):
    got, detail = api.refusal("GET", f"/twins/{path}", **params)
    assert (got, cause in detail) == (status, True), detail
