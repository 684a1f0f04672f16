"""A subscription is copied to the sources that match it (5.8.1.4)."""

from tests.support.endpoint import Endpoint, register, subscribe
from tests.support.server import wait_until
from tests.support.tenant import NULL, PUMP, Tenant, done, prop

ATTRS = f"/entities/{PUMP}/attrs"


def copies(client, count=1):
    def listed():
        response = client.get("/subscriptions")
        return response.is_success and len(response.json()) == count and [response.json()]

    return wait_until(listed)[0]


def test_a_source_that_is_registered_later_notifies_under_the_first_id(ngsi, peer, endpoint):
    path = subscribe(ngsi, endpoint.url, {"format": "keyValues"}, id="urn:s:1", q="flow>1")
    peer.register_at(ngsi, ["flow"])
    assert endpoint.url not in str(copies(peer))
    peer.create(flow=prop(1), secret=prop(1))
    done(peer.patch(ATTRS, json={"flow": prop(2)}))
    request = endpoint.next()
    assert (request.body["subscriptionId"], request.headers["NGSILD-Tenant"]) == ("urn:s:1", ngsi.name)
    assert request.body["data"] == [{"id": PUMP, "type": "Pump", "flow": 2}]

    done(ngsi.patch(path, json={"q": "flow>5"}))
    wait_until(lambda: copies(peer)[0]["q"] == "flow>5")
    done(ngsi.patch(path, json={"q": NULL}))
    wait_until(lambda: "q" not in copies(peer)[0])
    done(ngsi.delete(path))
    copies(peer, 0)


def test_a_copy_goes_with_its_registration_and_local_only_makes_none(ngsi, peer, dead_url):
    path = peer.register_at(ngsi)
    subscribe(ngsi, dead_url, localOnly=True, q="own")
    subscribe(ngsi, dead_url, q="shared")
    assert copies(peer)[0]["q"] == "shared"
    done(ngsi.delete(path))
    copies(peer, 0)


def test_deletions_and_previous_values_cross_two_brokers(ngsi, new_peer, endpoint):
    middle, far = new_peer(), new_peer()
    far.create(flow=prop(1))
    middle.register_at(ngsi)
    far.register_at(middle)
    subscribe(
        ngsi, endpoint.url, {"showChanges": True}, notificationTrigger=["entityUpdated", "entityDeleted"]
    )
    copies(far)
    done(far.patch(ATTRS, json={"flow": prop(2)}))
    done(far.delete(f"{ATTRS}/flow"))
    done(far.delete(f"/entities/{PUMP}"))
    changed, emptied, gone = endpoint.entities(3)
    assert (changed["flow"], emptied["flow"]) == (prop(2, previousValue=1), prop(NULL, previousValue=2))
    assert "deletedAt" in gone


def test_brokers_that_include_each_other_notify_once(new_peer, endpoint):
    first, second = new_peer(), new_peer()
    first.register_at(second)
    second.register_at(first)
    subscribe(first, endpoint.url)
    copies(second)
    for number, member in enumerate((first, second, first, second)):
        member.create(f"urn:p:{number}", flow=prop(1))
        assert endpoint.entity()["id"] == f"urn:p:{number}"


def test_a_source_at_the_end_of_two_chains_notifies_once(ngsi, new_peer, endpoint):
    middle, far = new_peer(), new_peer()
    middle.register_at(ngsi)
    far.register_at(ngsi)
    far.register_at(middle)
    subscribe(ngsi, endpoint.url, notificationTrigger=["entityUpdated", "entityDeleted"])
    copies(far, 2)
    far.create(flow=prop(1))
    for value in (2, 1, 2):
        done(far.patch(ATTRS, json={"flow": prop(value)}))
    done(far.delete(f"/entities/{PUMP}"))
    *changed, gone = endpoint.entities(5)
    assert [entity["flow"]["value"] for entity in changed] == [1, 2, 1, 2]
    assert "deletedAt" in gone
    far.create("urn:p:far", flow=prop(1))
    assert endpoint.entity()["id"] == "urn:p:far"
    middle.create("urn:p:middle", flow=prop(1))
    assert endpoint.entity()["id"] == "urn:p:middle"


def test_a_split_entity_is_joined_before_it_is_filtered(ngsi, peer, endpoint):
    ngsi.create(heat=prop(5))
    peer.register_at(ngsi)
    subscribe(ngsi, endpoint.url, q="flow>1;heat>1", splitEntities=True)
    copies(peer)
    peer.create("urn:p:cold", flow=prop(2))
    peer.create(flow=prop(2))
    assert endpoint.entity() == {"id": PUMP, "type": "Pump", "heat": prop(5), "flow": prop(2)}


def test_a_periodic_subscription_queries_the_sources(ngsi, peer, endpoint):
    peer.create(flow=prop(1))
    peer.register_at(ngsi)
    path = subscribe(ngsi, endpoint.url, timeInterval=0.1)
    assert endpoint.entity()["flow"] == prop(1)
    done(ngsi.delete(path))


def test_a_copy_is_placed_after_a_crash_and_a_sources_repeat_is_passed_on_once(start_server, endpoint):
    server = start_server()
    with Tenant(server.url) as client, Endpoint(503) as source:
        register(client, source.url)
        path = subscribe(client, endpoint.url)
        copy = source.next().body

        def notify(number, subscription_id=copy["id"]):
            data = [{"id": PUMP, "type": "Pump", "flow": prop(number)}]
            body = {"id": f"urn:n:{number}", "subscriptionId": subscription_id, "data": data}
            return client.post(copy["notification"]["endpoint"]["uri"], json=body)

        done(notify(1), 200)
        assert endpoint.entity()["flow"] == prop(1)
        wait_until(lambda: client.get(path).json()["notification"].get("status") == "ok")
        server.kill()
        placed = []
        source.answer = lambda request: placed.append(request.body) or 201
        server.start()
        assert wait_until(lambda: placed) == [copy]
        done(notify(1), 200)
        done(notify(3, "urn:s:unknown"), 410)
        done(notify(2), 200)
        assert endpoint.entity()["flow"] == prop(2)
