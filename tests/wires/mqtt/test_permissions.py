"""Every way in asks the principal."""

import pytest

from headrace.access.principal import Principal
from headrace.wires.mqtt.codes import NOT_AUTHORIZED, V311
from headrace.wires.mqtt.packets import Publish
from tests.support.mqtt import MqttRig


class Confined(Principal):
    """May use only the names that start with `allowed`."""

    def __init__(self, name, allowed):
        super().__init__(name)
        self.unrestricted = False
        self._allowed = allowed

    def may(self, verb, namespace, kind, name):
        return name.startswith(self._allowed)


class ConfinedLogins:
    allowed = "open"

    def log_in(self, credentials, done):
        done(Confined(credentials.user, self.allowed) if credentials.user else Principal(""))


def dead_letters_to(key):
    return {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": key}


WAYS_IN = {
    "publish": lambda rig, ann, name: ann.publish(name),
    "retained": lambda rig, ann, name: ann.publish(name, retain=True),
    "alias": lambda rig, ann, name: (ann.publish(name, topic_alias=1), ann.publish("", topic_alias=1))[1],
    "delayed": lambda rig, ann, name: ann.publish(f"$delayed/1/{name}"),
    "reply": lambda rig, ann, name: ann.publish(f"$reply/{name}"),
    "reply to a topic": lambda rig, ann, name: ann.publish(f"$reply/amq.topic.reply.{name}"),
    "response topic": lambda rig, ann, name: ann.publish("open", response_topic=name),
    "response queue": lambda rig, ann, name: ann.publish("open", response_topic=f"$reply/{name}"),
    "will": lambda rig, ann, name: rig.connect(user="ann", will=Publish(name, b"")).connack.code,
    "filter": lambda rig, ann, name: ann.subscribe(f"{name}/#", 0),
    "group": lambda rig, ann, name: ann.subscribe(f"$share/open/{name}", 0),
    "group's dead letters": lambda rig, ann, name: ann.subscribe(
        "$share/g/open", 0, user=dead_letters_to(name)
    ),
    "queue": lambda rig, ann, name: ann.subscribe(f"$queue/{name}", 0),
    "queue's filter": lambda rig, ann, name: ann.subscribe(f"$queue/open/{name}", 0),
    "new queue": lambda rig, ann, name: ann.subscribe(f"$queue/{name}2/open", 0),
    "dead letters": lambda rig, ann, name: ann.subscribe("$queue/open2/open", 0, user=dead_letters_to(name)),
    "stream": lambda rig, ann, name: ann.subscribe(f"$stream/{name}-stream", 0),
    "stream's filter": lambda rig, ann, name: ann.subscribe(f"$stream/open2/{name}", 0),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(("name", "code"), [("open", 0), ("shut", NOT_AUTHORIZED)])
def test_way_in(way, name, code):
    rig = MqttRig(ConfinedLogins())
    for each in ("open", "shut"):
        rig.declare(each), rig.declare(f"{each}-stream", queue_type="stream")
    assert WAYS_IN[way](rig, rig.connect(user="ann"), name) == code


def test_denied_publish_goes_nowhere_and_is_never_acknowledged_as_taken():
    rig = MqttRig(ConfinedLogins())
    watcher, ann = rig.connect(), rig.connect("a", V311, user="ann")
    watcher.subscribe("#")
    ann.publish("shut", qos=0, retain=True)
    assert not ann.is_closed
    assert ann.publish("shut") is None and ann.is_closed
    assert (watcher.take(), rig.ns.retained.count(), rig.drops) == ([], 0, {"mqtt_not_authorized": 2})


@pytest.mark.parametrize("lasting", [False, True])
def test_another_users_session_cannot_be_taken_or_wiped(lasting):
    rig = MqttRig(ConfinedLogins())
    rig.connect("c", lasting=True, user="ann")
    rig.crash()
    assert rig.connect("c", lasting=lasting, user="bob").connack.code == NOT_AUTHORIZED
    assert rig.connect("c", lasting=True, user="ann").connack.session_present


def test_lost_permission_ends_a_stored_subscription_and_what_it_had_queued():
    logins = ConfinedLogins()
    rig = MqttRig(logins)
    ann = rig.connect("c", lasting=True, user="ann")
    for text in ("open/a", "open/b", "$share/g/open/a"):
        ann.subscribe(text)
    ann.vanish()
    publisher = rig.connect()
    publisher.publish("open/a", b"a"), publisher.publish("open/b", b"b")
    logins.allowed = "open/b"
    ann = rig.connect("c", lasting=True, user="ann")
    publisher.publish("open/a", b"a")
    assert ann.payloads() == [b"b"]
