"""Routes and sources, added and changed in the browser, and what the Routes page says of them."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.devices import Meter
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.sources import LIVE, wait_to_show
from tests.support.stored_routes import Stored, relay, stamped, twin_value

CONFIG = {
    "routes": [
        *plant.CONFIG["routes"],
        LIVE,
        relay("lossy", onFull="drop"),
        relay("pythonic", {"python": "copy:copy"}),
    ],
    "streams": [
        *plant.CONFIG["streams"],
        {
            "name": "tiny",
            "sink": {"type": "file", "format": "parquet", "dir": "tiny", "maxFiles": 1, "onFull": "stop"}
            | {"rollEverySecs": 1},
        },
    ],
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture(scope="module")
def routes(server):
    return Stored(server)


def group(console, name):
    return console.page.get_by_role("group", name=name, exact=True)


def mark_of(server, name):
    with paho_client(server.mqtt_port) as client:
        client.listen(f"{name}/out")
        client.say(f"{name}/in", "{}")
        return json.loads(client.next().payload)["mark"]


def test_from_an_unknown_message_to_a_twin_and_an_alarm_that_fires(console, server):
    topic, entity = "site/boilers/b7/telemetry", "urn:ngsi-ld:Boiler:b7"
    plant.publish(server, topic, {"env": {"temp": 71.5}, "label": MARKUP}, retain=True)
    console.open("broker/topics", topic=topic).link("Start a route").click()
    expect(console.field("subscribe 1")).to_have_value("site/boilers/+/telemetry")
    expect(group(console, "Target result")).to_contain_text(entity)
    console.field("Add a stage").select_option("filter")
    for name, typed in (("field", "body.env.temp"), ("op", "lt"), ("value", "500")):
        group(console, "filter").get_by_label(name, exact=True).fill(typed)
    expect(group(console, "filter result")).to_contain_text(MARKUP)
    with paho_client(server.mqtt_port) as client:
        client.say("site/boilers/b8/telemetry", '{"env": {"temp": 900}}')
        expect(group(console, "filter result")).to_contain_text("2 in, 1 out")
        console.page.go_back()
        console.link("Start a route").click()
        expect(group(console, "filter").get_by_label("value", exact=True)).to_have_value("500")
        console.button("Save").click()
        expect(console.page.get_by_role("heading", level=1)).to_have_text("boilers")
        client.say(topic, '{"env": {"temp": 72}}')
        assert twin_value(server, entity, "temp") == 72

        console.link("See twins").click()
        console.row("b7").get_by_role("link").first.click()
        console.field("History of temp").wait_for()
        console.link("Add an alarm on temp").click()
        console.field("Limit").fill("80")
        console.field("Severity").select_option("major")
        console.button("Save").click()
        expect(console.page.get_by_role("heading", level=1)).to_have_text("b7-temp-alarm")
        client.listen("ecv1/+/+/evt/#")
        client.say(topic, '{"env": {"temp": 95}}')
        assert client.next().topic.endswith("/evt/major/temp")
    console.link("Alarms").click()
    console.shows("temp is 95, above 80")
    ends = group(console.open("overview"), "Twins and sinks")
    expect(ends.get_by_role("link", name="Alarms")).to_contain_text("Nothing is passed on")


def test_a_refused_change_says_why_and_an_earlier_version_comes_back(console, server, routes):
    console.tolerate("status of (400|404)")
    routes.save(relay("edited", stamped(1)))
    console.open("routes", id="edited").link("Edit").click()
    console.button("YAML").click()
    text = console.field("YAML").input_value()
    console.field("YAML").fill(text.replace("project:", "projekt:"))
    console.shows("Line 4: pipeline[0].projekt: unknown key; did you mean `project`?")
    console.button("Save").click()
    expect(console.page.get_by_role("alert")).to_contain_text("Nothing was changed: pipeline[0].projekt")
    assert mark_of(server, "edited") == 1
    console.field("YAML").fill(text.replace("mark: 1", "mark: 2"))
    console.field("Note").fill(MARKUP)
    console.button("Save").click()
    expect(console.card("Versions")).to_contain_text(MARKUP)
    assert mark_of(server, "edited") == 2

    console.button("Delete").click()
    console.confirm("Delete")
    console.shows("This route was deleted")
    assert "edited" not in routes.rows()
    console.page.get_by_text("Version 1", exact=True).click()
    console.button("Go back to version 1").click()
    console.confirm("Go back")
    console.shows("running")
    assert mark_of(server, "edited") == 1


def test_two_people_cannot_overwrite_each_other_unawares(open_console, server, routes):
    routes.save(relay("shared", stamped("first")))
    ann, bob = (open_console(server).open("routes/edit", id="shared") for _ in range(2))
    bob.tolerate("status of 412")
    for console, mark in ((ann, "ann"), (bob, "bob")):
        console.field("mark").fill(mark)
    ann.button("Save").click()
    ann.shows("Saved shared as version 2.")
    bob.button("Save").click()
    expect(bob.page.get_by_role("alert")).to_contain_text("saved version 2")
    expect(bob.page.locator("del")).to_have_text(re.compile("mark: ann"))
    assert mark_of(server, "shared") == "ann"
    bob.button("Save over theirs").click()
    bob.shows("Saved shared as version 3.")
    assert mark_of(server, "shared") == "bob"


def test_a_source_is_added_changed_taken_back_and_deleted(console, server):
    with Meter({0: [10, 11]}) as meter:
        console.open("routes/sources").link("New source").click()
        for name, typed in {
            "name": "m1",
            "host": "127.0.0.1",
            "port": meter.port,
            "id": "kw",
            "holding": 1,
        }.items():
            console.field(name).fill(str(typed))
        console.button("Save").click()
        wait_to_show(server, "m1", kw=(11, "GOOD"))
        expect(console.page.locator(".page-head .badge").first).to_have_text("connected")
        console.link("Edit").click()
        console.field("holding").fill("0")
        console.button("Save").click()
        wait_to_show(server, "m1", kw=(10, "GOOD"))
        console.page.get_by_text("Version 1", exact=True).click()
        console.button("Go back to version 1").click()
        console.confirm("Go back")
        wait_to_show(server, "m1", kw=(11, "GOOD"))
        console.button("Delete").click()
        console.tolerate("status of 404")
        console.confirm("Delete")
        console.shows("This source was deleted")


def test_the_files_route_is_read_only_and_its_playground_tells_what_it_does(console):
    console.open("routes", id="pythonic").shows("belongs to the config file")
    console.shows("Python stage really runs")
    expect(console.link("Edit")).to_have_count(0)
    console.open("routes", id="pumps").field("Payload").fill('{"flow": 33}')
    console.link("Routes").first.click()
    console.page.go_back()
    console.button("Run").click()
    expect(group(console, "filter result")).to_contain_text('"flow": 33')


def test_the_playground_starts_with_a_real_message_and_five_stages_fit_the_screen(console, server, routes):
    routes.save(relay("long", *map(stamped, range(5))))
    console.page.set_viewport_size({"width": 1280, "height": 800})
    console.open("routes", id="long").shows("A made-up message")
    target = console.page.get_by_role("listitem", name="Target").bounding_box()
    assert target["x"] + target["width"] <= 1280
    for sent in ('{"n":21.0}', '{"n":2}'):
        plant.publish(server, "long/in", sent)
        console.shows("A real message")
        expect(console.field("Payload")).to_have_value('{"n": 21.0}')

    def has_latest():
        console.button("Take the latest message").click()
        return console.field("Payload").input_value() == '{"n": 2}'

    wait_until(has_latest)


def test_a_routes_figures_outlast_a_reload_and_a_restart(open_console, start_server, tmp_path):
    (script := tmp_path / "mark.rhai").write_text("#{mark: 1}")
    config = {
        "routes": [relay("r", {"script": {"file": "mark.rhai"}})],
        "defaults": {"scriptsDir": str(tmp_path)},
    }
    server = start_server(config)
    assert mark_of(server, "r") == 1
    for _ in range(2):
        plant.publish(server, "r/in", "{")
    assert server.reload(config)
    console = open_console(server).open("routes", id="r")
    console.tolerate("(net::ERR_|status of 503)")
    expect(console.page.get_by_role("listitem", name="script")).to_contain_text("In1Out1")
    script.write_text("#{mark: 2}")
    console.button("Run").click()
    console.shows("mark.rhai has changed since the route read it")
    server.crash_and_restart()
    console.page.reload()
    console.shows("2 messages that failed in this route wait")
    console.link("See the dead letters").click()
    expect(console.figure("Waiting").locator(".value")).to_have_text("2")


def test_pausing_a_route_that_drops_warns_first(console, routes):
    console.open("routes").button("Pause lossy").click()
    expect(console.page.get_by_role("dialog")).to_contain_text("is lost")
    assert not routes.rows()["lossy"]["paused"]
    console.confirm("Pause and drop")
    expect(console.row("lossy")).to_contain_text("paused, dropping")


def test_the_export_and_the_dead_letters_are_the_tables_figures(console, server, routes):
    routes.save(
        {"id": "counted", "subscribe": ["counted/+"], "target": "twin"}
        | {"pipeline": [{"sample": {"everyN": 2}}]}
    )
    for payload in ({"n": 1}, {"n": 2}, {"n": 3}, "not JSON"):
        plant.publish(server, "counted/a", payload)
    wait_until(lambda: routes.rows()["counted"]["twinWrites"] == 2)
    [row] = [each for each in console.open("routes").export() if each["id"] == "counted"]
    assert (row["out"], row["dropped"], row["deadLetters"]) == ("2", "1", "1")
    console.open("routes", id="counted").shows("1 message that failed in this route waits")
    httpx.post(f"{server.url}/api/v1/queues/headrace.route.counted.dead-letter/purge").raise_for_status()
    expect(console.link("See the dead letters")).to_have_count(0)


def test_a_sink_shows_its_open_file_and_why_it_fails(console, server, routes):
    routes.save({"id": "filled", "subscribe": ["fill/+"], "target": "stream:tiny"})
    plant.publish(server, "meters/m1", {"volume": 4})
    plant.post(server, "/api/v1/routes/hourly/flush", None)
    plant.publish(server, "fill/a", {"n": 1})
    console.open("routes/sinks")
    expect(console.row("archive")).to_contain_text(re.compile(r"Writing .*\.parquet[^:]* closes: at \d{4}-"))
    [folder] = wait_until(lambda: {each.parent for each in (server.data / "tiny").rglob("*.parquet")})
    plant.publish(server, "fill/a", {"n": 2})
    expect(console.row("tiny")).to_contain_text(re.compile("failing.*holds its maxFiles"))
    for file in folder.glob("*.parquet"):
        file.unlink()
    expect(console.row("tiny")).to_contain_text("working")


def test_a_refused_reload_is_shown_until_one_is_taken(console, server):
    assert not server.reload(CONFIG | {"routs": []})
    console.open("routes")
    expect(console.page.get_by_role("alert")).to_contain_text(
        re.compile("refused to reload.*routs", re.DOTALL)
    )
    assert server.reload(CONFIG)
    expect(console.page.get_by_role("alert")).to_have_count(0)
