"""An NGSI-LD client that works in a tenant of its own, so that tests can share one server."""

from urllib.parse import quote
from uuid import uuid4

import httpx
import pytest

NULL = "urn:ngsi-ld:null"
VOCABULARY = "https://uri.etsi.org/ngsi-ld/default-context/"
PUMP = "urn:ngsi-ld:Pump:1"


def prop(value, **members):
    return {"type": "Property", "value": value, **members}


def rel(target, **members):
    return {"type": "Relationship", "object": target, **members}


def point(longitude, latitude):
    return {"type": "Point", "coordinates": [longitude, latitude]}


def link(url):
    return {"Link": f'<{url}>; rel="http://www.w3.org/ns/json-ld#context"; type="application/ld+json"'}


def done(response, status=204):
    assert response.status_code == status, response.text
    return response


def refused(response, status=400, error="BadRequestData", naming=""):
    problem = done(response, status).json()
    assert response.headers["Content-Type"] == "application/json"
    assert problem["type"] == f"https://uri.etsi.org/ngsi-ld/errors/{error}"
    assert problem["title"]
    assert naming in problem["detail"]


class Tenant(httpx.Client):
    def __init__(self, url):
        self.name = f"tenant {uuid4()}"
        headers = {"NGSILD-Tenant": self.name}
        super().__init__(
            base_url=f"{url}/ngsi-ld/v1", headers=headers, trust_env=False, verify=False, timeout=60
        )

    def create(self, entity_id=PUMP, type="Pump", **members):
        done(self.post("/entities", json={"id": entity_id, "type": type, **members}), 201)

    def read(self, entity_id=PUMP, **params):
        return done(self.get(f"/entities/{quote(entity_id, safe='')}", params=params), 200).json()

    def attributes(self, entity_id=PUMP, **params):
        return {
            name: value
            for name, value in self.read(entity_id, **params).items()
            if name not in ("id", "type")
        }

    def find(self, **params):
        """The last part of each matching id."""
        found = done(self.get("/entities", params=params), 200).json()
        return [entity["id"].rpartition(":")[2] for entity in found]


@pytest.fixture
def ngsi(server):
    with Tenant(server.url) as client:
        done(client.post("/entities", json={"id": "urn:x:first", "type": "First"}), 201)
        done(client.delete("/entities/urn:x:first"))
        yield client
