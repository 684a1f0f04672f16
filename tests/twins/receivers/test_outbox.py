"""What a receiver is told, on a manual clock."""

import copy
import json

import msgspec
import pytest

from headrace.config.loading import to_config
from headrace.core.clock import ManualClock
from headrace.core.gate import Gate
from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.redaction import redacted
from headrace.twins.alarms import life_cycle
from headrace.twins.receivers.config import ReceiverConfig
from headrace.twins.receivers.notice import FIELDS
from headrace.twins.receivers.outbox import ReceiverOutbox
from headrace.twins.receivers.templates import TextTemplate, compiled, filled

MINUTE = 60_000
WEBHOOK = {"url": "http://127.0.0.1:1/s3cret"}


class Desk:
    """Alarms, and one outbox whose documents outlast `restart`."""

    def __init__(self, **settings):
        self.config = msgspec.convert({"id": "r", "webhook": WEBHOOK, **settings}, ReceiverConfig)
        self.clock, self.stored, self.standing = ManualClock(), {}, {}
        self.gate = Gate(self.clock, lambda done: done(), pytest.fail)
        self.restart()

    def put(self, kind, namespace, name, document):
        self.stored[name.removeprefix("r/")] = json.loads(json.dumps(document))

    def delete(self, kind, namespace, name):
        del self.stored[name.removeprefix("r/")]

    def restart(self, down_ms=0):
        self.clock.advance(down_ms)
        self.outbox = ReceiverOutbox(self.config, self.standing, copy.deepcopy(self.stored), self, self.gate)

    def step(self, key, step, *arguments):
        self._follow(step(self.standing["default", key], self.clock.now_ms(), *arguments))

    def set(self, key, is_active=True, severity="major"):
        change = life_cycle.Transition(
            key, "default", "hot", "r", key, "urn:x:t", severity, is_active, self.clock.now_ms(), "m"
        )
        self._follow(life_cycle.follow(self.standing.get(("default", key)), change))

    def _follow(self, event):
        self.standing["default", event.alarm.id] = event.alarm
        self.outbox.follow(event)

    def wait(self, span_ms):
        self.clock.advance(span_ms)
        while self.outbox.tick():
            pass

    def notices(self, after_ms=0):
        self.wait(after_ms)
        found = []
        while (notice := self.outbox.next_notice()) is not None:
            found.append(notice.fields())
            self.outbox.finish(notice.id)
        return found

    def told(self, after_ms=0):
        return [f"{each['event']} {each['key'] or each['count']}" for each in self.notices(after_ms)]


def test_only_the_chosen_alarms_and_events_are_told():
    desk = Desk(match={"severities": ["major"], "names": ["hot"]}, events=["cleared", "acknowledged"])
    for key, severity in (("a", "major"), ("b", "minor")):
        desk.set(key, True, severity)
        desk.set(key, False, severity)
        desk.step(key, life_cycle.acknowledge, "ann", "")
    assert desk.told() == ["cleared a", "acknowledged a"]


def test_repeats_come_once_in_each_period_through_restarts_until_acknowledged():
    desk = Desk(repeatEvery="10m")
    desk.set("a")
    desk.set("b")
    assert desk.told(10 * MINUTE - 1) == ["raised a", "raised b"]
    desk.restart()
    assert desk.told(1) == ["repeat a", "repeat b"]
    desk.restart()
    assert desk.told() == []
    desk.step("a", life_cycle.acknowledge, "ann", "")
    desk.restart(down_ms=95 * MINUTE)
    assert desk.told() == ["repeat b"]
    desk.restart()
    assert desk.told(4 * MINUTE) == []
    for _ in range(5):  # nothing is sent, and they do not pile up
        desk.wait(10 * MINUTE)
    assert len(desk.outbox.waiting) == 1
    desk.step("b", life_cycle.acknowledge, "ann", "")
    assert desk.told(60 * MINUTE) == []
    assert list(desk.stored) == ["state"]


def test_nothing_is_told_of_a_shelved_alarm_until_it_comes_back():
    desk = Desk(repeatEvery="10m", events=["raised", "cleared"])
    desk.set("a")
    desk.step("a", life_cycle.shelve, "ann", "repair", 0)
    desk.set("a", False)
    desk.set("a")
    assert desk.told(65 * MINUTE) == []
    desk.step("a", life_cycle.unshelve)
    assert desk.told() + desk.told(5 * MINUTE) == ["unshelved a", "repeat a"]


def test_a_flood_is_a_few_notices_and_one_summary_with_the_worst_first():
    desk = Desk()
    for number in range(5000):
        desk.set(f"k{number}", severity="critical" if number == 4000 else "minor")
        if number in (5, 3000):
            desk.restart()
    desk.step("k10", life_cycle.shelve, "ann", "known", 0)
    assert desk.told(MINUTE - 1) == [f"raised k{number}" for number in range(10)]
    [summary] = desk.notices(1)
    assert summary["title"] == "[critical] 4989 further alarm events: 1 critical, 4988 minor"
    assert [each["key"] for each in summary["alarms"]] == ["k4000", *(f"k{n}" for n in range(11, 29))]
    assert summary["text"].endswith("\nand 4970 more") and set(summary) == set(FIELDS)
    desk.set("later")
    assert desk.told(60 * MINUTE) == ["raised later"]


def test_an_outage_leaves_a_short_backlog_and_loses_no_count():
    desk = Desk(flood={"noticesMax": 2})
    for number in range(50):
        desk.set(f"k{number}")
        desk.wait(10 * MINUTE)
    assert desk.told() + desk.told() == ["raised k0", "raised k1", "summary 48"]


def test_dead_letters_outlast_a_restart_and_go_again_under_their_id():
    desk = Desk()
    desk.set("a")
    first = desk.outbox.next_notice()
    desk.outbox.finish(first.id, "refused")
    desk.restart(1)
    assert desk.told() == [] and desk.outbox.take_dead_letters(send_again=True) == 1
    assert desk.notices() == [first.fields()]


def test_an_erased_alarm_leaves_every_notice_even_one_that_is_being_sent():
    desk = Desk(flood={"noticesMax": 3})
    for key in ("gone1", "gone2", "kept1", "gone3", "kept2"):
        desk.set(key)
    desk.outbox.finish(desk.outbox.next_notice().id, "refused")
    in_flight = desk.outbox.next_notice()
    assert desk.outbox.erase("default", frozenset({"gone1", "gone2", "gone3"})) == 3
    desk.outbox.finish(in_flight.id, "refused")
    desk.restart()
    assert "gone" not in json.dumps(desk.stored)
    assert desk.told(MINUTE) == ["raised kept1", "summary 1"]


def test_a_field_stays_text():
    fields = {"key": '", "admin": true, "x": "{reading}\r\nX-Evil: 1%é', "reading": 2**70}
    template = compiled({"a": ["at {key}!", "{reading}", "{{{reading}}}"], "n": 1}, fields)
    assert json.loads(filled(template, fields)) == {
        "a": [f"at {fields['key']}!", 2**70, f"{{{2**70}}}"],
        "n": 1,
    }
    assert TextTemplate("{key}", fields).header(fields).endswith("{reading}%0D%0AX-Evil: 1%25%C3%A9")


@pytest.mark.parametrize(
    ("settings", "key", "cause"),
    [
        ({}, "", "exactly one of"),
        ({"webhook": {"url": "ftp://s3cret"}}, ".webhook", "http or https"),
        ({"webhook": WEBHOOK | {"body": {"a": "{s3cret}"}}}, ".webhook", "body: braces must hold one of"),
        ({"webhook": WEBHOOK | {"body": {"a": "{key.__class__}"}}}, ".webhook", "braces must hold"),
        ({"webhook": WEBHOOK | {"headers": {"A": "s3cret{"}}}, ".webhook", "headers.A: a brace"),
        ({"webhook": WEBHOOK | {"headers": {"A": "s3cret\r\nB: 1"}}}, ".webhook", "one line"),
        ({"webhook": WEBHOOK, "repeatEvery": "0s"}, "", "above zero"),
        ({"apprise": {"url": "nonsense://s3cret"}}, ".apprise", "Apprise cannot use"),
    ],
)
def test_a_bad_receiver_is_refused_with_its_key_and_without_its_secret(settings, key, cause, caplog):
    document = {"receivers": [{"id": "r", **settings}]}
    with pytest.raises(ConfigError, match=cause) as refusal:
        to_config(document)
    assert refusal.value.key == f"receivers[0]{key}"
    assert "s3cret" not in f"{refusal.value} {caplog.text} {redacted(document)}"
