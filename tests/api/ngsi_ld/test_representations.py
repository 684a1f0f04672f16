import pytest

from tests.support.tenant import PUMP, done, point, prop, refused, rel

PATH = f"/entities/{PUMP}"
GEO_JSON = {"Accept": "application/geo+json"}

# Normalized, concise, simplified.
FORMS = [
    (prop(1), 1, 1),
    (prop([1]), [1], [1]),
    (prop(1, unitCode="CEL", by=prop("me")), {"value": 1, "unitCode": "CEL", "by": "me"}, 1),
    (prop({"value": 1}), {"value": {"value": 1}}, {"value": 1}),
    (prop(point(1, 2)), prop(point(1, 2)), point(1, 2)),
    ({"type": "GeoProperty", "value": point(1, 2)}, point(1, 2), point(1, 2)),
    (rel("urn:x:1"), {"object": "urn:x:1"}, "urn:x:1"),
    ({"type": "LanguageProperty", "languageMap": {"en": "a"}}, *[{"languageMap": {"en": "a"}}] * 2),
    ({"type": "VocabProperty", "vocab": ["on"]}, *[{"vocab": ["on"]}] * 2),
    ({"type": "JsonProperty", "json": {"a": 1}}, *[{"json": {"a": 1}}] * 2),
    ({"type": "ListProperty", "valueList": [2, 1]}, {"valueList": [2, 1]}, [2, 1]),
    (
        {"type": "ListRelationship", "objectList": [{"object": "urn:x:1"}]},
        {"objectList": ["urn:x:1"]},
        ["urn:x:1"],
    ),
    (
        [prop(1), prop(2, datasetId="urn:x:d")],
        [{"value": 1}, {"value": 2, "datasetId": "urn:x:d"}],
        {"dataset": {"@none": 1, "urn:x:d": 2}},
    ),
]


@pytest.mark.parametrize(("normalized", "concise", "simplified"), FORMS, ids=lambda form: str(form)[:30])
def test_4_5_the_three_forms(ngsi, normalized, concise, simplified):
    ngsi.create(a=normalized, b=concise)
    assert ngsi.attributes() == {"a": normalized, "b": normalized}
    assert ngsi.read(format="concise", options="keyValues")["a"] == concise
    assert ngsi.read(options="keyValues")["a"] == ngsi.read(format="simplified")["a"] == simplified
    done(ngsi.patch(PATH, params={"format": "simplified"}, json={"a": simplified}))
    assert ngsi.read()["a"] == normalized


@pytest.mark.parametrize(
    ("lang", "tag"),
    [("FR", "fr"), ("fr;q=0.2,nl;q=0.9", "nl"), ("nl-BE", "nl"), ("en", "en-US"), ("pt", "fr"), ("*", "fr")],
)
def test_4_15_the_language_filter(ngsi, lang, tag):
    texts = {"fr": "Grand Place", "nl": "Grote Markt", "en-US": "Main Square"}
    ngsi.create(street={"languageMap": texts})
    assert ngsi.read(lang=lang)["street"] == prop(texts[tag], lang=tag)
    assert ngsi.read(lang=lang, format="simplified")["street"] == texts[tag]


def test_4_21_pick_omit_and_attrs(ngsi):
    ngsi.create(a=1, b=2, scope="/s")
    assert ngsi.read(pick="id|a") == {"id": PUMP, "a": prop(1)}
    assert ngsi.read(omit="type,a,scope") == {"id": PUMP, "b": prop(2)}
    assert ngsi.read(attrs="a,c") == {"id": PUMP, "type": "Pump", "scope": "/s", "a": prop(1)}
    for params in ({"attrs": "c"}, {"pick": "c"}):
        refused(ngsi.get(PATH, params=params), 404, "ResourceNotFound")


def test_4_5_16_geojson(ngsi):
    ngsi.create(location=[{"value": point(9, 9), "datasetId": "urn:x:gps"}, {"value": point(1, 2)}], flow=5)
    response = ngsi.get(PATH, params={"pick": "flow", "format": "simplified"}, headers=GEO_JSON)
    feature = {"id": PUMP, "type": "Feature", "geometry": point(1, 2), "properties": {"flow": 5}}
    assert response.headers["Content-Type"] == "application/geo+json"
    assert response.json() == feature | {"@context": response.json()["@context"]}
    params = {"type": "Pump", "pick": "flow", "format": "simplified", "geometryProperty": "flow"}
    response = ngsi.get("/entities", params=params, headers=GEO_JSON | {"Prefer": "body=json"})
    assert response.json() == {"type": "FeatureCollection", "features": [feature | {"geometry": None}]}
    assert "core-context" in response.headers["Link"]
    assert ngsi.get(PATH, params={"datasetId": "urn:x:gps"}, headers=GEO_JSON).json()["geometry"] == point(
        9, 9
    )
    refused(ngsi.get(PATH, params={"geometryProperty": "location"}), naming="geometryProperty")


def test_4_3_6_8_an_older_version_is_answered_in_its_own_terms(ngsi):
    ngsi.create(type=["Pump", "Asset"], scope="/s", state={"vocab": "on"}, flow=prop(1, unitCode="MQH"))
    newest = done(ngsi.get(PATH, headers={"Prefer": "ngsi-ld=1.9"}), 200)
    assert newest.json() == ngsi.read()
    older = done(ngsi.get(PATH, headers={"Prefer": "ngsi-ld=1.5"}), 203)
    assert older.headers["Preference-Applied"] == "ngsi-ld=1.5"
    assert older.json() == ngsi.read() | {"state": prop("on")}
    oldest = ngsi.get(PATH, headers={"Prefer": "ngsi-ld=1.0"}).json()
    assert oldest == {"id": PUMP, "type": "Pump", "state": prop("on"), "flow": prop(1)}
