import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import plant
from tests.support.browser import Console


# Not for the whole session: while Playwright runs, it owns the thread's event loop.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback])


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(plant.CONFIG)


@pytest.fixture
def open_console(browser, start_server):
    """It names `start_server` so that its pages close before those servers stop."""
    opened = []

    def start(server, **options):
        opened.append(Console(browser, server.url, **options))
        return opened[-1]

    yield start
    for console in opened:
        console.context.close()
    assert [fault for console in opened for fault in console.faults] == []


@pytest.fixture
def console(open_console, server):
    return open_console(server)
