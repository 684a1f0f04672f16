import json

import pytest

from headrace import Server
from headrace.access.principal import Principal
from headrace.wires.http.messages import Request


class PumpOperator(Principal):
    """Reads pumps and valves, and writes pumps, in the default tenant alone."""

    def __init__(self):
        super().__init__("operator")
        self.unrestricted = False

    def may_enter(self, namespace):
        return namespace == "default"

    def may(self, verb, namespace, kind, name):
        return kind == "entityType" and name in {"read": ("Pump", "Valve"), "write": ("Pump",)}.get(verb, ())


OPERATOR, ADMIN = PumpOperator(), Principal("admin")


@pytest.fixture
async def ask(tmp_path):
    async with Server(data=tmp_path, http="127.0.0.1:0", mqtt="off", amqp="off", stomp="off") as server:

        async def ask(method, path, body=None, user=OPERATOR, **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            request = Request(
                method,
                f"/ngsi-ld/v1{path}",
                {"content-type": "application/json", **headers},
                json.dumps(body).encode(),
            )
            request.principal = user
            response = await server._parts.router.respond(request)
            return response.status, json.loads(response.body or "null")

        entities = [
            {"id": "urn:x:secret", "type": "Secret", "flow": 1, "code": 7},
            {"id": "urn:x:both", "type": ["Pump", "Secret"], "flow": 1},
            {"id": "urn:x:pump", "type": "Pump", "flow": 1, "key": {"object": "urn:x:secret"}},
            {"id": "urn:x:valve", "type": "Valve", "flow": 1},
        ]
        await ask("POST", "/entityOperations/create", entities, ADMIN)
        yield ask


async def found(ask, query, user=OPERATOR):
    return [entity["id"][6:] for entity in (await ask("GET", f"/entities?{query}", user=user))[1]]


async def test_no_read_shows_a_denied_type(ask):
    assert (await ask("GET", "/entities/urn:x:secret"))[0] == 403
    assert (await ask("GET", "/entities/urn:x:pump", ngsild_tenant="other"))[0] == 403
    assert await found(ask, "q=flow&limit=2") == await found(ask, "q=flow&join=flat") == ["pump", "valve"]
    assert await found(ask, "q=key{code}==7&join=inline") == []
    assert await found(ask, "q=key{code}==7&join=inline", ADMIN) == ["pump"]
    assert (await ask("GET", "/types"))[1]["typeList"] == ["Pump", "Valve"]
    assert (await ask("GET", "/attributes/code"))[0] == 404
    assert list((await ask("GET", "/entityMaps?q=flow"))[1]["entityMap"]) == ["urn:x:pump", "urn:x:valve"]


async def test_no_write_reaches_a_denied_type(ask):
    assert (await ask("PATCH", "/entities/urn:x:pump/attrs", {"flow": 2}))[0] == 204
    assert (await ask("PATCH", "/entities/urn:x:valve/attrs", {"flow": 2}))[0] == 403
    assert (await ask("PATCH", "/entities/urn:x:pump", {"type": "Secret"}))[0] == 403
    assert (await ask("PUT", "/entities/urn:x:secret", {"type": "Pump"}))[0] == 403
    disguised = {"id": "urn:x:new", "type": "Pump", "@context": {"Pump": "https://example.org/Secret"}}
    assert (await ask("POST", "/entities", disguised, content_type="application/ld+json"))[0] == 403
    assert (await ask("POST", "/entityOperations/delete", ["urn:x:both"]))[0] == 207
    assert (await ask("DELETE", "/entities?local=true"))[0] == 204
    assert await found(ask, "local=true", ADMIN) == ["secret", "both", "valve"]


async def test_a_snapshot_belongs_to_its_maker(ask):
    snapshot = {"id": "urn:x:s", "type": "Snapshot", "snapshotQueries": [{"type": "Query", "q": "flow"}]}
    assert (await ask("POST", "/snapshots", snapshot, ADMIN))[0] == 201
    assert (await ask("DELETE", "/snapshots/urn:x:s"))[0] == 404
    assert (await ask("GET", "/entities?q=flow", ngsild_snapshot="urn:x:s"))[0] == 404
