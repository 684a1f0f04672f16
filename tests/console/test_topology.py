"""Declaring queues, exchanges, bindings and policies, and seeing who consumes."""

import pika
import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP
from tests.support.mqtt import paho_client


def take(channel, queue):
    return channel.basic_get(queue, auto_ack=True)[2]


def test_a_queue_and_an_exchange_are_declared_bound_used_and_taken_apart(console, channel):
    console.tolerate("status of 40[49]")
    console.open("broker/queues").button("New queue").click()
    console.field("Name").fill("north")
    console.field("Add a setting").select_option("x-max-length")
    console.field("Most messages (x-max-length)").fill("9")
    console.confirm("Declare")
    console.shows("Declared north.")
    channel.queue_declare("north", durable=True, arguments={"x-max-length": 9})
    console.button("New queue").click()
    console.field("Name").fill("north")
    console.confirm("Declare")
    expect(console.page.get_by_role("dialog")).to_contain_text("received none but current is 9")
    console.confirm("Cancel")

    console.link("Exchanges").click()
    console.button("New exchange").click()
    console.field("Name").fill(MARKUP)
    console.field("Type").select_option("headers")
    console.confirm("Declare")
    console.link(MARKUP).click()
    console.button("New binding").click()
    console.field("Destination").fill("north")
    console.page.get_by_label("headers to match").fill("region: north")
    console.confirm("Bind")
    expect(console.row("north")).to_contain_text("region: north")
    expect(console.page.locator("main img, main b")).to_have_count(0)
    channel.basic_publish(MARKUP, "", b"bound", pika.BasicProperties(headers={"region": "north"}))
    assert take(channel, "north") == b"bound"

    console.button("Publish").click()
    console.field("Payload").fill("typed")
    console.confirm("Send")
    console.shows("no binding takes it")
    console.field("Headers, one to a line").fill("region: north")
    console.confirm("Send")
    console.shows("Published.")
    assert take(channel, "north") == b"typed"

    console.open("broker/queues", id="north").button(f"Unbind north from {MARKUP}").click()
    console.confirm("Unbind")
    console.shows("It gets only what is sent to it by name.")
    channel.basic_publish(MARKUP, "", b"unbound", pika.BasicProperties(headers={"region": "north"}))
    assert take(channel, "north") is None
    console.open("broker/exchanges", id=MARKUP).button("Delete the exchange").click()
    console.confirm("Delete")
    console.shows(f"Deleted {MARKUP}.")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="no exchange"):
        channel.exchange_declare(MARKUP, passive=True)


def test_a_policy_is_reviewed_before_it_drops_anything(console, channel):
    def depth():
        return channel.queue_declare("ruled", passive=True).method.message_count

    channel.queue_declare("ruled")
    for body in "1234":
        channel.basic_publish("", "ruled", body)
    console.open("broker/policies").button("New policy").click()
    console.field("Name").fill("short")
    console.page.get_by_label("Names that match").fill("^rul")
    console.field("Add a setting").select_option("x-max-length")
    console.field("Most messages (x-max-length)").fill("3")
    console.confirm("Review")
    console.shows("It applies to 1 queue: ruled.")
    console.shows("1 queue is over the limit")
    assert depth() == 4
    console.confirm("Save")
    expect(console.row("short")).to_contain_text("x-max-length: 3")
    assert depth() == 3

    console.button("Change short").click()
    console.field("Most messages (x-max-length)").fill("2")
    console.confirm("Review")
    console.confirm("Save")
    expect(console.row("short")).to_contain_text("x-max-length: 2")
    console.open("broker/queues", id="ruled").link("short").click()
    console.button("Delete short").click()
    console.confirm("Delete")
    console.shows("Deleted the policy short.")
    channel.basic_publish("", "ruled", "5")
    assert depth() == 3


def test_consumers_and_filters_are_listed_and_the_consoles_sockets_are_not(console, server, channel):
    channel.queue_declare("watched")
    channel.basic_qos(prefetch_count=7)
    channel.basic_consume("watched", lambda *_: None, consumer_tag=MARKUP)
    channel.basic_publish("", "watched", b"held")
    long_filter = "site/" + "very-long-level/" * 12 + "#"
    with paho_client(server.mqtt_port, "reader-1") as client:
        for topic_filter, qos in (("$share/team/jobs/#", 1), (long_filter, 2)):
            client.listen(topic_filter, qos)
        console.open("broker/consumers")
        expect(console.row("reader-1")).to_contain_text("MQTT")
        expect(console.row("watched")).to_contain_text(MARKUP)
        console.link("watched").click()
        expect(console.card("Consumers").locator("td")).to_contain_text(["Pika", "7", "1"])

        shown = console.open("broker/sessions").row("reader-1").locator("li", has_text=long_filter)
        expect(shown).to_contain_text("QoS 2")
        assert shown.evaluate("item => item.scrollWidth <= item.clientWidth")

        console.link("Connections").click()
        expect(console.page.locator("tbody tr")).to_contain_text(["AMQP", "reader-1"])
        expect(console.row("HTTP")).to_have_count(0)
        console.field("Include the console's own").check()
        expect(console.row("HTTP").first).to_contain_text("console")


@pytest.mark.parametrize("name", [".", "..", "=.."])
def test_a_queue_named_like_a_folder_is_opened(console, channel, name):
    channel.queue_declare(name)
    channel.basic_publish("", name, f"inside {name}!")
    console.open("broker/queues").link(name).click()
    console.shows(f"inside {name}!")
    console.button("Purge").click()
    console.confirm("Purge")
    console.shows("Purged 1 message.")
    assert take(channel, name) is None
