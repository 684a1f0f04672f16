from tests.support.tenant import Tenant, done, refused


def test_5_5_9_3_a_map_fixes_which_entities_the_pages_hold(ngsi, server):
    for number in range(4):
        ngsi.create(f"urn:x:{number}", flow=1)
    location = done(ngsi.get("/entities?q=flow==1&limit=2&entityMap=true"), 201).headers["NGSILD-EntityMap"]
    ngsi.create("urn:x:later", flow=1)
    done(ngsi.patch("/entities/urn:x:0/attrs", json={"flow": 2}))
    response = done(ngsi.get("/entities?q=flow==1&count=true", headers={"NGSILD-EntityMap": location}), 200)
    assert [entity["id"] for entity in response.json()] == ["urn:x:1", "urn:x:2", "urn:x:3"]
    assert response.headers["NGSILD-Results-Count"] == "3"
    assert response.headers["NGSILD-EntityMap"] == location
    assert ngsi.get(server.url + location).json()["entityMap"] == {f"urn:x:{n}": ["@none"] for n in (1, 2, 3)}

    done(ngsi.delete("/entities?type=Pump", headers={"NGSILD-EntityMap": location}))
    assert ngsi.find(type="Pump") == ["0", "later"]


def test_5_14_a_map_has_a_tenant_and_a_lifetime(ngsi, server):
    ngsi.create()
    response = done(ngsi.post("/entityMaps", json={"type": "Query", "entities": [{"type": "Pump"}]}), 201)
    location = response.headers["NGSILD-EntityMap"]
    with Tenant(server.url) as other:
        other.create()
        refused(other.get(server.url + location), 404, "ResourceNotFound")
    done(ngsi.patch(server.url + location, json={"expiresAt": "2000-01-01T00:00:00Z"}))
    refused(ngsi.delete(server.url + location), 404, "ResourceNotFound")
    refused(
        ngsi.delete("/entities?type=Pump", headers={"NGSILD-EntityMap": location}), naming="NGSILD-EntityMap"
    )
    renewed = done(ngsi.get("/entities?type=Pump", headers={"NGSILD-EntityMap": location}), 201)
    done(ngsi.delete(server.url + renewed.headers["NGSILD-EntityMap"]))
    refused(ngsi.get("/entityMaps?type=Pump&entityMapLifetime=1hour"), naming="entityMapLifetime")


def test_5_14_5_a_temporal_map_holds_those_with_instances_in_the_window(ngsi):
    ngsi.create("urn:x:old", flow={"value": 1, "observedAt": "2020-01-01T00:00:00Z"})
    ngsi.create("urn:x:new", flow={"value": 1, "observedAt": "2024-01-01T00:00:00Z"})
    response = ngsi.get("/temporal/entityMaps?type=Pump&timerel=after&timeAt=2022-01-01T00:00:00Z")
    assert list(done(response, 201).json()["entityMap"]) == ["urn:x:new"]
    refused(ngsi.get("/temporal/entityMaps?type=Pump"), naming="timerel")
