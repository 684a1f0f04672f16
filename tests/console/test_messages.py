"""What the console says of messages is so: topics, peeks, dead letters and the outcome of a publish."""

import httpx
import pika
from playwright.sync_api import expect

from tests.support import plant
from tests.support.mqtt import paho_client
from tests.support.server import wait_until


def leaf(console, name):
    return console.page.get_by_role("treeitem").filter(has=console.page.get_by_text(name, exact=True))


def test_the_tree_shows_what_is_retained_and_what_came_last(start_server, open_console):
    server = start_server({"broker": {"retainedMax": 2}})
    for topic in ("valve", "wiped"):
        plant.publish(server, topic, "OPEN", retain=True)
    console = open_console(server).open("broker/topics")
    expect(leaf(console, "wiped")).to_contain_text("retained")
    plant.publish(server, "valve", "CLOSED")
    refused = httpx.post(f"{server.url}/api/v1/publish/refused?retain=true", content="one too many")
    assert refused.status_code == 507
    plant.publish(server, "wiped", "", retain=True)
    expect(leaf(console, "wiped")).not_to_contain_text("retained")
    expect(leaf(console, "refused")).not_to_contain_text("retained")
    expect(leaf(console, "valve")).to_contain_text("retainedCLOSED")

    leaf(console, "valve").click()
    latest = console.card("Latest message")
    for _ in range(2):  # a tap that is resumed brings the retained message again
        expect(latest).to_contain_text("Live")
        expect(latest.locator("summary code")).to_have_text(["OPEN"])
        expect(latest.locator("pre")).to_have_text("CLOSED")
        console.button("Pause").click()
        with console.page.expect_response(lambda answer: "/taps/" in answer.url and "after=0" in answer.url):
            console.button("Resume").click()

    expect(console.card("Retained message")).to_contain_text("OPEN")
    console.button("Clear").click()
    console.confirm("Clear")
    expect(console.card("Retained message")).to_have_count(0)
    expect(leaf(console, "valve")).not_to_contain_text("retained")
    with paho_client(server.mqtt_port) as client:
        client.listen("#")
        plant.publish(server, "end", "end")
        assert client.next().topic == "end"


def test_a_message_starts_a_route(console, server):
    plant.publish(server, "stranger", '{"t": 21.0}', retain=True)
    start = console.open("broker/topics", topic="stranger").link("Start a route")
    expect(start).to_have_attribute("href", "#/routes/new?topic=stranger&payload=%7B%22t%22%3A+21.0%7D")


def test_a_peek_shows_what_was_sent_and_says_when_it_is_old(console, channel):
    sent = '{"t":21.0,"t":1E3,  "é,]":[ ]}'
    channel.queue_declare("exact")
    channel.queue_bind("exact", "amq.direct", "a.b")
    console.open("broker/queues", id="exact").shows("No messages")
    channel.basic_publish("amq.direct", "a.b", sent, pika.BasicProperties(app_id="erp", type="order"))
    peek = console.card("Next messages")
    expect(peek.locator("pre")).to_have_text('{"t": 21.0, "t": 1E3, "é,]": []}')
    for fact in ("Exchangeamq.direct", "Routing keya.b", "app-iderp", "typeorder"):
        expect(peek).to_contain_text(fact)
    console.button("Raw").click()
    expect(peek.locator("pre")).to_contain_text('"t":21.0')
    assert peek.locator("pre").text_content() == sent
    console.button("Hex").click()
    expect(peek.locator("pre")).to_contain_text("00000  7b 22 74 22 3a 32 31 2e")
    expect(peek).not_to_contain_text("has changed")

    channel.basic_get("exact", auto_ack=True)
    channel.basic_publish("", "exact", b"\x00\xff")
    expect(peek).to_contain_text("The queue has changed since this peek")
    console.button("Peek again").click()
    expect(peek.locator("pre")).to_contain_text("00 ff")
    expect(peek).not_to_contain_text("has changed")


def test_dead_letters_are_no_drops_and_go_back_from_behind_an_ordinary_message(console, channel):
    channel.queue_declare("grave")
    channel.queue_declare(
        "toil", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}
    )
    channel.basic_publish("", "grave", b"ordinary")
    for number in range(5):
        channel.basic_publish("", "toil", str(number))
        channel.basic_reject(channel.basic_get("toil")[0].delivery_tag, requeue=False)
    wait_until(lambda: channel.queue_declare("grave", passive=True).method.message_count == 6)
    console.open("broker/queues", id="grave").button("Send back").click()
    console.shows("Sent 5 dead letters back. 1 ordinary message stays.")
    expect(console.button("Send back")).to_have_count(0)
    console.open("broker/queues", id="toil")
    for label, value in (("Waiting", "5"), ("Dead-lettered", "5"), ("Dropped", "0")):
        expect(console.figure(label).locator(".value")).to_have_text(value)
    expect(console.page.locator(".page-head")).not_to_contain_text("dead letters")


def test_a_publish_reports_its_real_outcome(console, channel):
    arguments = {"x-max-length": 1, "x-overflow": "drop-new", "x-max-priority": 9}
    channel.queue_declare("shut", arguments=arguments)
    console.open("broker/queues", id="shut").button("Publish").click()
    console.field("Written as").select_option("base64")
    console.field("Payload").fill("AAEC\n/w==\n")
    console.field("Headers, one to a line").fill("priority: 4\nexpiration: 600000")
    console.confirm("Send")
    console.shows("Published.")
    console.confirm("Send")
    console.shows("Not delivered. The queue 'shut' is full, and dropped it.")
    _, properties, body = channel.basic_get("shut", auto_ack=True)
    assert (body, properties.priority, properties.expiration is not None) == (b"\0\1\2\xff", 4, True)
