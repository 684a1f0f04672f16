import csv
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.server import wait_until

START_S = 1_709_251_200  # 2024-03-01T00:00:00Z
TANK, PUMP, OVEN = "urn:ngsi-ld:Tank:t", "urn:ngsi-ld:Pump:p", "urn:ngsi-ld:Oven:o"
RANGE = {"from": START_S * 1000, "to": (START_S + 2400) * 1000}


def sample(value, second, quality=None):
    moment = datetime.fromtimestamp(START_S + second, UTC).isoformat().replace("+00:00", "Z")
    marked = {"quality": {"type": "Property", "value": quality}} if quality else {}
    return {"type": "Property", "value": value, "observedAt": moment, **marked}


@pytest.fixture(scope="module")
def server(start_module_server):
    ovens = {
        "id": "ovens",
        "subscribe": ["ovens/+"],
        "pipeline": [{"alarm": {"name": "too-hot", "signal": "Temp °C", "above": 80, "severity": "major"}}],
        "target": "twin",
        "twin": {"type": "Oven", "id": "urn:ngsi-ld:Oven:{topic[1]}"},
    }
    started, now = start_module_server({"routes": [ovens]}), int(time.time()) - START_S
    tank = {
        "flow": [sample(10 if at < 600 else 40, at) for at in (*range(0, 600, 10), *range(1800, 2400, 10))],
        "level": [
            sample(1, 0),
            sample(-32768, 600, "BAD"),
            sample(2, 900),
            sample("ERR", 1500),
            sample(3, 1800),
        ],
        "total": [sample(123_456_800 + at, at * 100) for at in range(10)],
        "hertz": [sample(50 + at / 10_000, at * 100) for at in range(5)],
        "dense": [sample(999 if at == 700 else 5, at) for at in range(2400)],
        "twice": [sample(1, 0), sample(2, 0) | {"datasetId": "urn:spare"}],
        "note": [sample(MARKUP, 0), sample("=1+1", 1200)],
        "stopped": [sample(1, at) for at in range(now - 3000, now - 1800, 60)],
        "running": [sample(2, at) for at in range(now - 600, now, 60)],
    }
    pump = {"setPoint": [sample(50, 0), sample(60, 1200)]}
    for entity, history in ((TANK, tank), (PUMP, pump)):
        plant.post(started, "/ngsi-ld/v1/temporal/entities", {"id": entity, "type": "Thing", **history})
    return started


def show(console, *names, **view):
    signals = "&".join(f"signal={name if '|' in name else f'{TANK}|{name}'}" for name in names)
    rest = "".join(f"&{name}={value}" for name, value in (view or RANGE).items())
    console.page.goto(f"{console.url}/#/trends?{signals}{rest}")


def chart(console, name):
    return console.field(f"History of {name}")


def spot(figure, share):
    """On the page, that far along the time axis."""
    axis = figure.locator(".times path").first
    axis.wait_for(state="attached")
    figure.scroll_into_view_if_needed()
    box = axis.bounding_box()
    return {"x": box["x"] + share * box["width"], "y": box["y"] - 20}


def address(console):
    return parse_qs(console.page.evaluate("location.hash").partition("?")[2])


def seconds_shown(console):
    return [int(address(console)[edge][0]) / 1000 - START_S for edge in ("from", "to")]


def test_an_outage_is_a_gap_a_set_point_has_steps_and_one_cursor_reads_both(console):
    show(console, "flow", f"{PUMP}|setPoint")
    flow, set_point = chart(console, "flow"), chart(console, "setPoint")
    console.page.mouse.move(**spot(set_point, 0.45))
    expect(flow.locator(".reading")).to_have_text("no data")
    expect(set_point.locator(".reading")).to_have_text("50")
    expect(console.page.locator(".cursor")).to_have_count(2)
    assert flow.locator(".line").get_attribute("d").count("M") == 2
    steps = re.fullmatch(
        r"M0 (\S+)H0V\1H(\S+)L\2 (\S+)H\2V\3H\S+", set_point.locator(".line").get_attribute("d")
    )
    assert steps and steps[1] != steps[3]
    console.page.mouse.move(**spot(flow, 0.9))
    expect(console.page.locator(".reading")).to_have_text(["40", "60"])


def test_all_charts_span_the_chosen_hour(console):
    show(console, "stopped", "running")
    console.button("1 h").click()
    stopped, running = chart(console, "stopped"), chart(console, "running")
    expect(running.locator(".reading")).to_have_text("2")
    expect(stopped.locator(".reading")).to_have_text("no data")
    assert stopped.locator(".times").text_content() == running.locator(".times").text_content()
    line = stopped.locator(".line").bounding_box()
    assert spot(stopped, 0.3)["x"] < line["x"] + line["width"] < spot(stopped, 0.51)["x"]


def test_ticks_are_true_distinct_and_whole(console):
    show(console, "total", "hertz")
    for name, low, high in (("total", 123_456_799, 123_456_810), ("hertz", 49.9999, 50.0005)):
        ticks = chart(console, name).locator(".values text")
        ticks.first.wait_for()
        values = [float(text.replace(",", "")) for text in ticks.all_text_contents()]
        assert len(set(values)) == len(values) > 2 and low <= min(values) and max(values) <= high
        assert ticks.first.bounding_box()["x"] >= chart(console, name).bounding_box()["x"]


def test_bad_values_spikes_datasets_and_text_are_each_shown_for_what_they_are(console):
    show(console, "level", "dense", "twice", "note", "absent")
    level = chart(console, "level")
    expect(level.locator(".fault")).to_have_text(["BAD", "not a number: ERR"])
    assert all(0 < float(text) < 4 for text in level.locator(".values text").all_text_contents())
    expect(chart(console, "dense").locator(".spike")).to_have_count(1)
    expect(chart(console, "twice").locator(".legend", has_text="urn:spare").locator(".reading")).to_have_text(
        "2"
    )
    console.page.mouse.move(**spot(chart(console, "note"), 0.25))
    expect(chart(console, "note").locator(".reading")).to_have_text(MARKUP)
    expect(console.page.locator("main img, main b")).to_have_count(0)
    console.shows(f"absent of {TANK} has no history.")
    assert "'=1+1" in {row["value"] for row in console.export()}


def test_dates_are_of_the_named_zone_and_the_link_restores_the_view(console, open_console, server):
    show(console, "flow")
    console.field("Zone").select_option("Asia/Tokyo")
    expect(console.field("From")).to_have_value(re.compile("^2024-03-01T09:00"))
    console.field("From").fill("2024-03-01T09:50")
    console.shows("must be later")
    console.field("From").fill("2024-03-01T09:30")
    console.button("Show").click()
    assert seconds_shown(console) == [1800, 2400]

    other = open_console(server, timezone_id="America/Lima")
    other.page.goto(console.page.url)
    other.shows("2024-03-01 09:40:00 Asia/Tokyo (UTC+09:00)")
    expect(chart(other, "flow").locator(".times")).to_contain_text("09:35")
    rows = other.export()
    assert (len(rows), rows[0]["time"]) == (60, "2024-03-01T09:30:00.000+09:00")


def test_ticks_follow_a_change_of_the_clocks(console):
    show(
        console, "flow", timezone="Europe/Berlin", **{"from": "2024-10-26T20:00Z", "to": "2024-10-27T04:00Z"}
    )
    expect(chart(console, "flow").locator(".times text", has_text="02:00")).to_have_count(2)


def test_a_function_gives_the_figures_of_history_and_is_exported(console, server):
    show(console, f"{PUMP}|setPoint")
    console.button("Functions and options").click()
    console.field("Function").select_option("twavg")
    console.field("Bucket").select_option("15m")
    console.shows("twavg of 15m")
    asked = {"entity": PUMP, "fn": "twavg", "bucket": "15m", **RANGE}
    rows = httpx.get(f"{server.url}/api/v1/twins/history", params=asked).json()
    assert [float(row["value"]) for row in console.export()] == [row["value"] for row in rows] != []
    console.field("Function").select_option("timeInState")
    console.field("State").fill("50")
    console.page.keyboard.press("Enter")
    console.page.mouse.move(**spot(chart(console, "setPoint"), 0.1))
    expect(console.page.locator(".reading strong")).to_have_text("0.25")


def test_a_drag_and_a_pinch_zoom(console):
    show(console, "dense")
    dense, mouse = chart(console, "dense"), console.page.mouse
    expect(dense).to_contain_text("mean of")
    mouse.move(**spot(dense, 0.25))
    mouse.down()
    mouse.move(**spot(dense, 0.45))
    mouse.up()
    expect(dense).not_to_contain_text("mean of")
    assert seconds_shown(console) == pytest.approx([600, 1080], abs=5)

    device = console.context.new_cdp_session(console.page)
    for kind, shares in (("Start", (0.4, 0.6)), ("Move", (0.35, 0.65)), ("Move", (0.3, 0.7)), ("End", ())):
        fingers = [spot(dense, share) | {"id": at} for at, share in enumerate(shares)]
        device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    wait_until(lambda: seconds_shown(console) == pytest.approx([720, 960], abs=8))


def test_signals_are_picked_and_show_their_alarm(console, server):
    for temperature in (70, 95):
        plant.publish(server, "ovens/o", {"Temp °C": temperature, "fan": 1})
    console.open("trends").button("Add signals").click()
    console.button(OVEN).click()
    console.field("Temp °C").check()
    console.field("fan").check()
    console.button("Done").click()
    console.button("15 min").click()
    oven = chart(console, "Temp °C")
    expect(oven.locator(".alarm")).to_have_count(1)
    expect(oven.locator(".limit")).to_have_text("too-hot 80")
    expect(chart(console, "fan").locator(".limit, .alarm")).to_have_count(0)
    console.button("Remove fan").click()
    expect(chart(console, "fan")).to_have_count(0)
    assert [(row["signal"], row["value"]) for row in console.export()] == [
        ("Temp °C", "70"),
        ("Temp °C", "95"),
    ]


def test_signals_of_one_unit_share_a_chart_and_every_sample_can_be_exported(console):
    show(console, "dense", f"{PUMP}|setPoint", layout="overlaid", **RANGE)
    expect(chart(console, "dense, setPoint").locator(".line")).to_have_count(2)
    with console.page.expect_download() as download:
        console.button("Export samples").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        signals = [row["signal"] for row in csv.DictReader(file)]
    assert (signals.count("dense"), signals.count("setPoint")) == (2400, 2)


def test_a_link_to_a_whole_twin_charts_its_signals(console):
    show(console, f"{PUMP}|")
    expect(chart(console, "setPoint")).to_be_visible()
