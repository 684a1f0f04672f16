import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import plant
from tests.support.browser import Console
from tests.support.endpoint import dead_url  # noqa: F401


# Not for the whole session: while Playwright runs, it owns the thread's event loop.
@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback, "--disable-gpu"])


@pytest.fixture(scope="package")
def shared_tab(browser):
    return Console(browser, "", timezone_id="UTC", has_touch=True)


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(plant.CONFIG)


@pytest.fixture
def open_console(browser, shared_tab, start_server):
    """A test's first console is the shared tab, unless it needs options. A second is another person's.

    It names `start_server` so that the pages are left before those servers stop.
    """
    opened = []

    def start(server, **options):
        if options or shared_tab in opened:
            opened.append(Console(browser, server.url, **options))
        else:
            shared_tab.url, shared_tab.faults = server.url, []
            opened.append(shared_tab)
        return opened[-1]

    yield start
    for console in opened:
        if console is shared_tab:
            console.reset()
        else:
            console.context.close()
    assert [fault for console in opened for fault in console.faults] == []


@pytest.fixture
def console(open_console, server):
    return open_console(server)


@pytest.fixture
def channel(server):
    with plant.channel(server) as opened:
        yield opened
