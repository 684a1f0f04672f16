"""A registration's `management.cacheDuration` (5.2.34)."""

from tests.support.endpoint import pairs
from tests.support.server import wait_until
from tests.support.tenant import PUMP, done, prop

ATTRS = f"/entities/{PUMP}/attrs"
AN_HOUR = {"cacheDuration": "PT1H"}


def flows(client, **headers):
    """As retrieved and as queried."""
    retrieved = client.get(f"/entities/{PUMP}", headers=headers).json()
    (queried,) = client.get("/entities", params={"type": "Pump"}, headers=headers).json()
    return retrieved["flow"]["value"], queried["flow"]["value"]


def test_answers_are_kept_until_a_write_goes_through_this_broker(ngsi, peer):
    path = peer.register_at(ngsi, mode="redirect", operations=["redirectionOps"], management=AN_HOUR)
    done(ngsi.get(f"/entities/{PUMP}"), 404)
    peer.create(flow=prop(1))
    assert flows(ngsi) == (1, 1)
    sent = ngsi.get(path).json()["timesSent"]
    done(peer.patch(ATTRS, json={"flow": prop(2)}))
    assert flows(ngsi) == (1, 1)
    assert ngsi.get(path).json()["timesSent"] == sent
    done(ngsi.patch(ATTRS, json={"flow": prop(3)}))
    assert flows(ngsi) == (3, 3)


def test_answers_are_not_kept_for_longer_than_the_registration_now_says(ngsi, peer):
    peer.create(flow=prop(1))
    path = peer.register_at(ngsi, management=AN_HOUR)
    assert flows(ngsi) == (1, 1)
    done(peer.patch(ATTRS, json={"flow": prop(2)}))
    done(ngsi.patch(path, json={"management": {"cacheDuration": "PT0.2S"}}))
    wait_until(lambda: flows(ngsi) == (2, 2))


def test_an_answer_to_one_clients_header_is_not_given_to_another(ngsi, peer):
    peer.create(flow=prop(1))
    peer.register_at(ngsi, management=AN_HOUR, contextSourceInfo=pairs(Key="urn:ngsi-ld:request"))
    assert flows(ngsi, Key="a") == (1, 1)
    done(peer.patch(ATTRS, json={"flow": prop(2)}))
    assert (flows(ngsi, Key="a"), flows(ngsi, Key="b")) == ((1, 1), (2, 2))
