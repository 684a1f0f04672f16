import threading

import pika
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.mqtt import paho_client
from tests.support.server import wait_until


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def test_publishing_by_keyboard_reaches_a_subscriber(console, server):
    keys = console.open("broker").page.keyboard
    with paho_client(server.mqtt_port) as client:
        client.listen("typed/#")
        console.tab_to(console.button("Publish"))
        keys.press("Enter")
        for label, text in (("Topic", "typed/one"), ("Payload", "héllo"), ("Headers, one to a line", "oops")):
            console.tab_to(console.field(label))
            keys.type(text)
        console.button("Send").press("Enter")
        console.shows("Write the header “oops” as name: value.")
        console.field("Headers, one to a line").fill("unit: l/s")
        console.button("Send").press("Enter")
        console.shows("Published.")
        message = client.next()
    assert (message.topic, message.payload.decode()) == ("typed/one", "héllo")
    keys.press("Escape")
    expect(console.button("Publish")).to_be_focused()


def test_the_topic_tree_is_walked_by_keyboard_and_shows_live_values(console, server):
    for topic in ("/site/hall", "/site/yard"):
        plant.publish(server, topic, "first", retain=True)
    console.open("broker/topics")
    keys, rows = console.page.keyboard, console.page.get_by_role("treeitem")
    console.tab_to(rows.first)
    if rows.first.get_attribute("aria-expanded") == "false":
        keys.press("ArrowRight")
    expect(rows.filter(has_text="yard")).to_contain_text("first")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        keys.press(key)
    latest = console.card("Latest message")
    expect(latest).to_contain_text("/site/yard")
    expect(latest).to_contain_text("Live")
    plant.publish(server, "/site/yard", {"level": 2**53 + 1})
    expect(latest.locator("pre")).to_have_text('{"level": 9007199254740993}')
    expect(rows.filter(has_text="yard")).to_contain_text('{"level": 9007199254740993}')


def test_a_queue_is_peeked_at_purged_and_deleted(console, server):
    with plant.channel(server) as channel:
        channel.queue_declare("jobs/a#1", durable=True)
        channel.basic_publish("", "jobs/a#1", b"the first job")
        console.open("broker/queues").link("jobs/a#1").click()
        console.shows("the first job")
        console.button("Purge").click()
        console.confirm("Cancel")
        assert depth(channel, "jobs/a#1") == 1
        console.button("Purge").click()
        console.confirm("Purge")
        console.shows("Purged 1 message.")
        assert depth(channel, "jobs/a#1") == 0
    console.shows("No messages")
    console.tolerate("status of 404")  # a poll may cross the deletion
    console.button("Delete the queue").click()
    console.confirm("Delete")
    console.shows("Deleted jobs/a#1.")
    console.field("Search queues").fill("jobs")
    console.shows("No queues match")


def test_dead_letters_are_sent_back(console, server):
    with plant.channel(server) as channel:
        channel.queue_declare("failed")
        channel.queue_declare(
            "work", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"}
        )
        channel.basic_publish("", "work", b"hard")
        channel.basic_reject(channel.basic_get("work")[0].delivery_tag, requeue=False)
        wait_until(lambda: depth(channel, "failed"))
        console.open("broker/queues", id="failed").shows("rejected")
        console.button("Send back").click()
        console.shows("Sent 1 dead letter back.")
        assert channel.basic_get("work", auto_ack=True)[2] == b"hard"


def test_a_stream_is_read_from_an_offset(console, server):
    with plant.channel(server) as channel:
        channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
        for number in range(30):
            channel.basic_publish("", "log", f"entry-{number:02}")
    console.open("broker/streams").link("log").click()
    console.shows("entry-29")
    console.field("From offset").fill("3")
    console.button("Peek again").click()
    expect(console.card("Messages").locator("pre")).to_have_text("entry-03")
    expect(console.button("Purge")).to_have_count(0)


def test_a_message_that_a_tap_missed_is_counted_once(start_server, open_console):
    server = start_server()
    plant.publish(server, "big/0", "x" * (8 << 20), retain=True)  # it fills a tap, so the next pushes it out
    plant.publish(server, "big/1", "first poll", retain=True)
    latest = open_console(server).open("broker/topics", topic="big").card("Latest message")
    expect(latest).to_contain_text("first poll")
    for word in ("second poll", "third poll"):
        plant.publish(server, "big/small", word)
        expect(latest).to_contain_text(word)
    expect(latest).to_contain_text("1 message came too fast")


def test_a_long_list_is_searched_sorted_and_paged_and_exported_whole(console, server):
    with plant.channel(server) as channel:
        for number in range(60):
            channel.queue_declare(f"many-{number:02}")
        channel.basic_publish("", "many-57", b"")
    console.open("broker/queues").field("Search queues").fill("MANY")
    console.shows("1–50 of 60")
    console.button("Next page").click()
    expect(console.page.locator("tbody a")).to_have_text([f"many-{number}" for number in range(50, 60)])
    console.button("Waiting").click()
    expect(console.page.locator("tbody a").first).to_have_text("many-57")
    assert len(console.export()) == 60


def test_a_client_is_disconnected_and_its_session_ended(console, server):
    gone = threading.Event()
    with paho_client(server.mqtt_port, "sensor-7", clean_session=False, reconnect_on_failure=False) as client:
        client.on_disconnect = lambda *_: gone.set()
        client.listen("orders/+")
        console.open("broker/connections").button("Disconnect sensor-7").click()
        console.confirm("Disconnect")
        assert gone.wait(30)
    console.link("Sessions").click()
    expect(console.row("sensor-7")).to_contain_text("offline")
    expect(console.row("sensor-7")).to_contain_text("orders/+")
    console.button("End the session of sensor-7").click()
    console.confirm("End session")
    expect(console.row("sensor-7")).to_have_count(0)


def test_markup_in_a_topic_a_name_a_header_or_a_payload_is_text(console, server):
    plant.publish(server, MARKUP, MARKUP, retain=True)
    with plant.channel(server) as channel:
        channel.queue_declare(MARKUP)
        channel.basic_publish("", MARKUP, MARKUP, pika.BasicProperties(headers={MARKUP: MARKUP}))
    made_from_markup = console.page.locator("main img, main b")

    console.open("broker/topics").page.get_by_role("treeitem").filter(has_text=MARKUP).click()
    expect(console.card("Latest message").locator("pre")).to_have_text(MARKUP)
    expect(made_from_markup).to_have_count(0)

    console.open("broker/queues").link(MARKUP).click()
    expect(console.page.locator("dt", has_text=MARKUP).locator("+ dd")).to_have_text(MARKUP)
    expect(made_from_markup).to_have_count(0)
