import pytest

from tests.support.tenant import Tenant, done, point, prop, refused, rel

PLANT = [
    (
        "a",
        "Pump",
        {
            "flow": 10,
            "name": "Zebra",
            "scope": "/Plant/North",
            "location": point(8.0, 47.0),
            "feeds": rel("urn:x:t"),
        },
    ),
    (
        "b",
        ["Pump", "Spare"],
        {"flow": "high", "name": "Ähre", "scope": "/Plant/South", "location": point(8.01, 47.0)},
    ),
    ("c", "Pump", {"flow": [5, 30], "name": "apple", "at": prop(1, observedAt="2024-01-01T00:00:00.5Z")}),
    ("d", "Pump", {"flow": 9.5, "address": {"city": "Bern"}, "location": point(9.0, 47.0)}),
    ("t", "Tank", {"level": 3, "in": rel("urn:x:h"), "filledBy": rel("urn:x:a")}),
    ("h", "Hall", {"name": "Main", "tanks": {"objectList": ["urn:x:t", "urn:x:absent"]}}),
]
NEAR = {"geometry": "Point", "coordinates": "[8,47]"}


@pytest.fixture(scope="module")
def plant(server):
    with Tenant(server.url) as client:
        for name, types, members in PLANT:
            client.create(f"urn:x:{name}", types, **members)
        yield client


@pytest.mark.parametrize(
    ("params", "found"),
    [
        ({"type": "Pump"}, "abcd"),
        ({"type": "Tank,Hall"}, "th"),
        ({"type": "(Pump;Spare)|Hall"}, "bh"),
        ({"type": "*"}, "abcdth"),
        ({"type": "Unknown"}, ""),
        ({"type": "Pump", "id": "urn:x:d,urn:x:t,urn:x:a"}, "ad"),
        ({"type": "Pump", "idPattern": ":[bc]$"}, "bc"),
        ({"attrs": "level,address"}, "dt"),
        ({"q": "flow>9.5"}, "ac"),
        ({"q": "flow==10"}, "a"),
        ({"q": "flow!=10"}, "bcd"),  # trap 13
        ({"q": "flow==9..10"}, "ad"),
        ({"q": "(name)"}, "abch"),  # trap 14
        ({"q": 'flow==5;name=="apple"|level<4'}, "ct"),
        ({"q": 'address[city]=="Bern"'}, "d"),
        ({"q": "at.observedAt>2024-01-01T00:00:00Z"}, "c"),  # trap 10
        ({"type": "Pump", "scopeQ": "/Plant/#"}, "ab"),
        ({"georel": "near;maxDistance==1000", **NEAR}, "ab"),
        ({"georel": "near;minDistance==1000", **NEAR}, "d"),
        ({"type": "Pump", "orderBy": "flow"}, "dabc"),
        ({"type": "Pump", "orderBy": "name"}, "bcad"),
        ({"type": "Pump", "orderBy": "name;desc"}, "acbd"),
        ({"type": "*", "orderBy": "type;desc,id;desc", "offset": 1, "limit": 2}, "dc"),
        ({"type": "Pump", "orderBy": "location;dist-desc", "orderFrom": "[8,47]"}, "dbac"),
    ],
    ids=str,
)
def test_5_7_2_selection_and_order(plant, params, found):
    assert "".join(plant.find(**params)) == found


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"scopeQ": "/a"}, "too wide"),
        ({"attrs": "createdAt"}, "too wide"),
        ({"type": "Pump", "id": "no uri"}, "id"),
        ({"q": "flow>"}, "q"),  # trap 14
        ({"georel": "near", **NEAR}, "georel"),
        ({"type": "Pump", "scopeQ": "/a//b"}, "scopeQ"),
        ({"type": "Pump", "idPattern": "("}, "idPattern"),
        ({"type": "Pump", "limit": "-1"}, "limit"),
        ({"type": "Pump", "limit": "0"}, "count"),
        ({"type": "Pump", "orderBy": "flow;up"}, "orderBy"),
        ({"type": "Pump", "orderBy": "location;dist-asc"}, "orderFrom"),
        ({"type": "Pump", "pick": "a,,b"}, "pick"),
        ({"type": "Pump", "pick": "a", "omit": "a"}, "omit"),
        ({"type": "Pump", "pick": "feeds{level}"}, "join"),
        ({"q": "feeds{level}>1"}, "join"),
        ({"type": "*", "local": "false"}, "local"),
    ],
    ids=str,
)
def test_a_bad_query_names_its_parameter(plant, params, named):
    refused(plant.get("/entities", params=params), naming=named)


def test_trap_14_a_semicolon_separates_no_parameters(plant):
    assert [entity["id"] for entity in plant.get("/entities?q=flow>1;name;location").json()] == ["urn:x:a"]


@pytest.mark.parametrize("params", [{"type": "Pump"}, {"q": "flow!=0"}], ids=["by index", "by evaluator"])
def test_6_3_10_links_walk_the_pages(plant, server, params):
    first = plant.get("/entities", params={**params, "limit": 3, "count": "true"})
    last = plant.get(server.url + first.links["next"]["url"])
    assert [entity["id"][-1] for entity in first.json() + last.json()] == list("abcd")
    assert first.headers["NGSILD-Results-Count"] == last.headers["NGSILD-Results-Count"] == "4"
    assert "prev" not in first.links
    assert "next" not in last.links
    assert plant.get(server.url + last.links["prev"]["url"]).json() == first.json()
    refused(plant.get("/entities", params={**params, "limit": 1001}), 403, "TooManyResults", "limit")


def test_6_23_a_query_in_the_body(plant):
    query = {
        "type": "Query",
        "entities": [{"type": "Pump", "idPattern": ":[abd]$"}, {"type": "Tank", "id": ["urn:x:t"]}],
        "geoQ": {
            "georel": "within",
            "geometry": "Polygon",
            "coordinates": [[[7, 46], [10, 46], [10, 48], [7, 48], [7, 46]]],
        },
        "q": "flow>1",
        "pick": ["flow"],
        "ordering": {"orderBy": ["flow"]},
    }
    response = plant.post("/entityOperations/query", json=query, params={"options": "keyValues"})
    assert response.json() == [{"flow": 9.5}, {"flow": 10}]
    refused(plant.post("/entityOperations/query", json=query | {"entities": [{}]}), naming="entities[0].type")


def test_4_5_23_2_an_inline_join_stops_at_its_level_and_at_loops(plant):
    tank = plant.read("urn:x:a", join="inline", joinLevel=2)["feeds"]["entity"]
    assert tank["level"] == prop(3)
    assert tank["filledBy"] == rel("urn:x:a")
    assert tank["in"]["entity"] == plant.read("urn:x:h")
    picked = plant.read("urn:x:h", join="inline", pick="tanks{level}", format="simplified")
    assert picked == {"tanks": [{"level": 3}]}


def test_4_5_23_3_a_flat_join_lists_each_entity_once(plant):
    assert plant.find(type="Pump", q="feeds{in{name}}==Main", join="flat", joinLevel=3) == list("ath")
    assert plant.find(q="feeds", join="flat", joinLevel=3, containedBy="urn:x:h") == list("at")
    assert plant.read("urn:x:d", join="flat") == [plant.read("urn:x:d")]


def test_a_query_past_its_time_limit_is_refused(start_server):
    server = start_server({"twins": {"queryTimeout": "1ms"}})
    with Tenant(server.url) as ngsi:
        pumps = [{"id": f"urn:x:{n}", "type": "Pump", "name": f"p{n}"} for n in range(1000)]
        done(ngsi.post("/entityOperations/create", json=pumps), 201)
        refused(ngsi.get("/entities", params={"q": "name~=none"}), 403, "TooComplexQuery", "queryTimeout")
        assert ngsi.attributes("urn:x:7") == {"name": prop("p7")}


def test_4_7_2_a_geometry_that_is_sent_as_text_is_found(ngsi):
    def at(longitude):
        return {"type": "GeoProperty", "value": f'{{"type": "Point", "coordinates": [{longitude}, 0]}}'}

    ngsi.create("urn:x:created", location=at(1))
    for name in ("merged", "patched"):
        ngsi.create(f"urn:x:{name}", location=at(2))
    ngsi.patch("/entities/urn:x:merged", json={"location": at(1)}).raise_for_status()
    ngsi.patch("/entities/urn:x:patched/attrs/location", json={"value": at(1)["value"]}).raise_for_status()
    found = ngsi.find(georel="equals", geometry="Point", coordinates="[1,0]")
    assert found == ["created", "merged", "patched"]
