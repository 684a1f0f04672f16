"""The console in real Chromium. A console error, or a request to any other host, fails the test."""

import csv
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

TIMEOUT_MS = 30_000
WIDE, PHONE = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
MARKUP = "<img src=x onerror=alert(1)><b>bold"
expect.set_options(timeout=TIMEOUT_MS)


class Console:
    def __init__(self, browser, url, **options):
        self.url = url
        self.faults = []
        self._tolerated = []
        # The flow diagram's animation would keep a core busy.
        self.context = browser.new_context(**{"viewport": WIDE, "reduced_motion": "reduce"} | options)
        self.context.set_default_timeout(TIMEOUT_MS)
        self.page = self.context.new_page()
        self.page.on("console", self._logged)
        self.page.on("pageerror", lambda error: self.faults.append(f"uncaught: {error}"))
        self.page.on("requestfailed", self._failed)

    def reset(self):
        """Leaves the tab as a new one is, but for its cache. That costs far less than a new tab."""
        if self.page.url.startswith(self.url):
            self.page.evaluate("sessionStorage.clear(), localStorage.clear()")
        self.page.goto("about:blank")
        self.page.unroute_all()
        self.page.set_viewport_size(WIDE)
        self.context.set_offline(False)
        self._tolerated = []

    def on_phone(self):
        self.page.set_viewport_size(PHONE)
        return self

    def open(self, view, **query):
        self.page.goto(f"{self.url}/#/{view}" + (f"?{urlencode(query)}" if query else ""))
        return self

    def tolerate(self, pattern):
        """Chromium logs each failed request as an error, even one that the page handles."""
        self._tolerated.append(f"Failed to load resource.*{pattern}")

    def log_in(self, user, password):
        self.field("User").fill(user)
        self.field("Password").fill(password)
        self.page.keyboard.press("Enter")

    def fits_its_width(self):
        """Whether neither the page nor a table or a row of tabs scrolls sideways."""
        frames = self.page.locator("html, .table-frame, .tabs")
        return frames.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figure(self, label):
        return self.page.locator(".figure", has=self.page.get_by_text(label, exact=True))

    def row(self, text):
        return self.page.locator("tbody tr", has_text=text)

    def shows(self, text):
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)

    def confirm(self, verb):
        self.page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()

    def export(self):
        with self.page.expect_download() as download:
            self.button("Export as CSV").click()
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def tab_to(self, target):
        """Press Tab until `target` has the focus, which must then be visible."""
        target.wait_for()
        for _ in range(80):
            if target.evaluate("element => element === document.activeElement"):
                expect(target).to_have_css("outline-style", "solid")
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def _failed(self, request):
        """The browser resolves no other host, so a request to one always ends here."""
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"a request to {request.url}")

    def _logged(self, message):
        if message.type == "error" and not any(re.search(each, message.text) for each in self._tolerated):
            self.faults.append(f"{message.text} ({message.location['url']})")
