import pytest

from tests.support import plant


@pytest.fixture(scope="module")
def server(start_module_server):
    started = start_module_server({})
    pumps = [
        plant.entity("Pump", n, [13.4 + n / 1e5, 52.5], flow=n, running=True, status="on")
        for n in range(2100)
    ]
    ring = [[0, 40], [8, 40], [8, 48], [0, 48], [0, 40]]
    area = {"type": "GeoProperty", "value": {"type": "Polygon", "coordinates": [ring]}}
    for start in range(0, len(pumps), 700):
        plant.create(started, *pumps[start : start + 700])
    plant.create(started, plant.entity("Tank", "t", [-3.7, 40.4]), plant.entity("Site", "s", location=area))
    return started


@pytest.mark.parametrize(
    ("q", "named", "suggestion"),
    [
        ("Flow>20", "Flow", "flow>20"),
        ("flw>20", "flw", "flow>20"),
        ("flow>.5", ".5", "flow>0.5"),
        ('flow=="20"', '"20"', "flow==20"),
        ("flow>1,5", "decimal point", "flow>1.5"),
        ("running==True", "True", "running==true"),
        ('status=="ON"', "ON", 'status=="on"'),
        ("flow=20", "==", "flow==20"),
        ("Flow>=1 AND (status='on' or runing)", ";", 'flow>=1;(status=="on"|running)'),
        ('status=="a and b=c" and flow>1', ";", 'status=="a and b=c";flow>1'),
        ("xyzzy>1", "xyzzy", None),
        ("flow>>", "expected a value", None),
    ],
)
def test_a_mistake_is_named_with_a_suggestion(api, q, named, suggestion):
    advice = api.get("/twins/advice", q=q)
    assert named in " ".join(advice["mistakes"]) and advice["suggestion"] == suggestion


@pytest.mark.parametrize("q", ["flow>99999", "status~=(on|idle)", "flow==1..5", 'status=="on","x"', "!flow"])
def test_a_right_query_has_no_mistake(api, q):
    advice = api.get("/twins/advice", q=q)
    assert (advice["mistakes"], advice["suggestion"], len(advice["attributes"])) == ([], None, 1)


def test_names_are_those_of_the_chosen_type(api):
    assert api.get("/twins/advice", type="Tank", q="flow>1")["mistakes"] == ["No Tank has an attribute flow."]
    assert "there is Pump" in api.get("/twins/advice", type="pump")["mistakes"][0]


@pytest.mark.parametrize(("sort", "first"), [("-flow", "Pump:2099"), ("-type", "Tank:t"), ("-id", "Tank:t")])
def test_the_list_sorts_by_any_column(api, sort, first):
    assert api.items("/twins/entities", sort=sort, limit=1)[0]["id"] == f"urn:ngsi-ld:{first}"


def test_every_located_twin_is_under_a_mark(api):
    found = api.get("/twins/map")
    assert (found["total"], found["types"]) == (2102, {"Pump": 2100, "Tank": 1, "Site": 1})
    assert {(mark["type"], mark["count"], bool(mark["geometry"])) for mark in found["marks"]} == {
        ("Pump", 2100, False),
        ("Tank", 1, False),
        ("Site", 1, True),
    }
    close = api.get("/twins/map", bbox="13.39,52.49,13.410005,52.51", q="flow>=1")
    assert sum(mark["count"] for mark in close["marks"]) == close["inView"] == 1000
    assert len(close["marks"]) > 1 and close["total"] == 2099
    assert (
        api.get("/twins/map", bbox="100,0,101,1")["marks"]
        == api.get("/twins/map", type="None")["marks"]
        == []
    )
