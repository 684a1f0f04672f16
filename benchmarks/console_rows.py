"""How soon each page of the console shows its data, on a large site.

SCREENSHOTS in the environment names a folder for a picture of each page.
"""

import os
import shutil
import statistics
import time
from urllib.parse import urlencode

import alarm_rows
import report_rows
import search_rows
import servers
import stalls
from playwright.sync_api import sync_playwright

ALARMS = search_rows.TWINS // 10
RULE = {"alarm": {"name": "too-hot", "above": 90}}
CONFIG = {"routes": [{"id": "fleet", "subscribe": ["fleet/+"], "pipeline": [RULE], "target": "twin"}]}
YEAR = {"from": report_rows.START * 1000, "to": (report_rows.START + report_rows.YEAR_DAYS * 86_400) * 1000}
ROW, LINE = "main tbody tr", "main svg path.line"

# Each page's address, and what shows that it has its data.
PAGES = {
    "overview": ("overview", ROW),
    "alarms": ("alarms", ROW),
    "alarm journal": ("alarms/journal", ROW),
    "queues": ("broker/queues", ROW),
    "routes": ("routes", ROW),
    "twins": ("twins", ROW),
    "search": ("twins?" + urlencode({"type": "Room", "q": "co2>1000", "sort": "-co2"}), ROW),
    "map": ("twins/map", ".leaflet-marker-icon"),
    "twin": ("twins?id=urn:ngsi-ld:Room:7", ROW),
    "a year's trend": ("trends?" + urlencode({"signal": f"{report_rows.METER}|s0"} | YEAR), LINE),
}


def fill(server):
    client = search_rows.Client(server)
    for first in range(0, search_rows.TWINS, 1000):
        client.request("entityOperations/create", [search_rows.room(n) for n in range(first, first + 1000)])
    with stalls.client(server.ports["mqtt"], "gateway") as gateway:
        for first in range(0, ALARMS, 100):
            gateway.sendall(b"".join(stalls.publish(f"fleet/{first + n}", b"95") for n in range(100)))
            stalls.read(gateway, stalls.PUBACK_BYTES * 100)
    servers.wait_for(lambda: alarm_rows.events(server, "raised") == ALARMS, "the alarms")
    stalls.wait_until_idle(server)


def seconds_until_shown(browser, server, name, is_open):
    """From another page if the console `is_open`, and else in a new tab with an empty cache."""
    (view, sign), root = PAGES[name], f"http://127.0.0.1:{server.ports['http']}/#"
    with browser.new_context() as context:
        page = context.new_page()
        if is_open:
            page.goto(f"{root}/trace")
            page.wait_for_selector("main h1")
        began = time.perf_counter()
        page.goto(f"{root}/{view}", wait_until="commit")
        page.wait_for_function("sign => document.querySelector(sign)", arg=sign, polling=10)
        taken = time.perf_counter() - began
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}.png")
    return taken


def pages(rounds):
    with report_rows.serving_history(CONFIG) as server, sync_playwright() as playwright:
        fill(server)
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback])
        for name in PAGES:
            first, *later = (seconds_until_shown(browser, server, name, True) for _ in range(rounds + 1))
            afresh = [seconds_until_shown(browser, server, name, False) for _ in range(rounds)]
            print(
                f"The console's {name}: {statistics.median(later):.2f} s, {first:.2f} s the first time, and "
                f"{statistics.median(afresh):.2f} s in a new browser"
            )


FIGURES = {"console": pages}
