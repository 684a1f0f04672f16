from tests.support.endpoint import Endpoint
from tests.support.tenant import Tenant, done, link, refused


def test_a_context_that_is_refused_for_room_pushes_no_download_out(start_server):
    server = start_server({"twins": {"contexts": {"storedBytesMax": 4000}}})
    with Tenant(server.url) as ngsi, Endpoint((200, {"@context": {"flow": "urn:x:flow"}})) as host:
        done(ngsi.post("/entities", json={"id": "urn:x:1", "type": "Pump"}, headers=link(host.url)), 201)
        large = {"@context": {"long": "urn:x:" + "x" * 4000}}
        refused(ngsi.post("/jsonldContexts", json=large), naming="4000 bytes")
        assert ngsi.get("/jsonldContexts").json() == [host.url]
