from tests.support.tenant import PUMP, VOCABULARY, done, prop, refused, rel


def test_5_7_5_to_10_discovery_follows_the_entities(ngsi):
    ngsi.create(PUMP, ["Pump", "Asset"], flow=[prop(1), prop(2, datasetId="urn:x:d")], owner="me")
    ngsi.create("urn:x:2", "Pump", owner=rel("urn:x:me"))
    assert ngsi.get("/types").json()["typeList"] == ["Asset", "Pump"]
    assert ngsi.get("/attributes").json()["attributeList"] == ["flow", "owner"]
    assert ngsi.get("/types?details=true").json()[1] == {
        "id": VOCABULARY + "Pump",
        "type": "EntityType",
        "typeName": "Pump",
        "attributeNames": ["flow", "owner"],
    }
    pump = ngsi.get("/types/Pump").json()
    assert pump["entityCount"] == 2
    assert [item["attributeTypes"] for item in pump["attributeDetails"]] == [
        ["Property"],
        ["Property", "Relationship"],
    ]
    flow = {
        "id": VOCABULARY + "flow",
        "type": "Attribute",
        "attributeName": "flow",
        "typeNames": ["Asset", "Pump"],
    }
    assert ngsi.get("/attributes?details=true").json()[0] == flow
    assert ngsi.get("/attributes/flow").json() == flow | {"attributeCount": 2, "attributeTypes": ["Property"]}

    done(ngsi.delete(f"/entities/{PUMP}"))
    refused(ngsi.get("/types/Asset"), 404, "ResourceNotFound", "Asset")
    refused(ngsi.get("/attributes/flow"), 404, "ResourceNotFound", "flow")
    assert ngsi.get("/attributes/owner").json()["attributeTypes"] == ["Relationship"]
