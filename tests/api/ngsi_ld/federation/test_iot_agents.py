"""The requests of FIWARE's IoT Agents, in the shapes that iotagent-node-lib gives them."""

import pytest

from tests.support.endpoint import created, pairs, registration, subscription
from tests.support.tenant import PUMP, Tenant, done, prop

CORE = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.3.jsonld"
SERVICE = {"fiware-service": "farm", "fiware-servicepath": "/north"}


def as_agent(client, path, body):
    body = (
        [item | {"@context": CORE} for item in body] if isinstance(body, list) else body | {"@context": CORE}
    )
    return client.post(path, json=body, headers=SERVICE | {"Content-Type": "application/ld+json"})


def provision(client, url, device=PUMP):
    written = registration(url, ["battery", "start"], {"id": device}, mode="exclusive")
    written |= {"operations": ["retrieveOps", "updateOps"], "contextSourceInfo": pairs(jsonldContext=CORE)}
    created(as_agent(client, "/csourceRegistrations/", written))


def measure(client, device, **attributes):
    body = [{"id": device, "type": "Pump", **attributes}]
    assert as_agent(client, "/entityOperations/upsert/?options=update", body).is_success


def test_a_command_reaches_the_agent_with_its_service(ngsi, endpoint):
    endpoint.answer = 204
    provision(ngsi, endpoint.url)
    measure(ngsi, PUMP, start_status=prop({"@type": "commandStatus", "@value": "UNKNOWN"}))
    done(ngsi.patch(f"/entities/{PUMP}/attrs/start", json=prop("now")))
    request = endpoint.next()
    assert (request.method, request.path) == ("PATCH", f"/ngsi-ld/v1/entities/{PUMP}/attrs/start")
    assert request.body == prop("now")
    assert {name: request.headers[name] for name in SERVICE} == SERVICE
    assert list(ngsi.attributes(local="true")) == ["start_status"]


def test_lazy_attributes_are_read_one_device_at_a_time_and_filtered_here(ngsi, endpoint):
    charges = {"urn:p:1": 10, "urn:p:2": 90}

    def agent(request):
        device = request.params["id"]
        return (
            (200, [{"id": device, "type": "Pump", "battery": prop(charges[device])}])
            if device in charges
            else 404
        )

    endpoint.answer = agent
    for device in charges:
        provision(ngsi, endpoint.url, device)
    measure(ngsi, "urn:p:1", flow=prop(3))
    assert ngsi.find(type="Pump") == ["1", "2"]
    assert ngsi.find(type="Pump", q="battery>50") == ["2"]
    found = ngsi.get("/entities", params={"type": "Pump", "q": "flow==3", "format": "simplified"}).json()
    assert found == [{"id": "urn:p:1", "type": "Pump", "flow": 3, "battery": 10}]


def test_an_agents_subscription_may_list_no_attributes(ngsi, endpoint):
    written = subscription(endpoint.url, {"attributes": []})
    created(as_agent(ngsi, "/subscriptions/", written))
    measure(ngsi, PUMP, flow=prop(3))
    request = endpoint.next()
    assert request.body["data"][0]["flow"] == prop(3)
    assert request.headers["fiware-servicepath"] == "/north"


@pytest.mark.parametrize("forwards", [False, True])
def test_an_old_registration_takes_commands_only_where_the_setting_says(
    server, start_server, endpoint, forwards
):
    if forwards:
        server = start_server({"twins": {"federation": {"forwardLegacyWrites": True}}})
    information = [{"entities": [{"type": "Pump", "id": PUMP}], "properties": ["start"]}]
    endpoint.answer = 204
    with Tenant(server.url) as client:
        created(
            as_agent(client, "/csourceRegistrations/", registration(endpoint.url, information=information))
        )
        measure(client, PUMP, start=prop({"@type": "command", "@value": ""}))
        done(client.patch(f"/entities/{PUMP}/attrs/start", json=prop("now")))
        assert (client.read(local="true")["start"] == prop("now")) != forwards
    assert [request.body for request in endpoint.requests.queue] == [prop("now")] * forwards
