import itertools
import os
from contextlib import ExitStack

import httpx
import pytest
from hypothesis import HealthCheck, settings

from tests.support.postgres import new_database
from tests.support.server import ServerProcess

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Without cached bytecode, each server that a test starts compiles every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A loaded machine can outlast httpx's 5 s. It has no setting for its default, which every call shares.
vars(httpx.get.__kwdefaults__["timeout"]).update(vars(httpx.Timeout(60)))


# These run a cluster, a browser or another broker, crash a server again and again, or need much data.
LONG = (
    "tests/access/test_two_users.py",
    "tests/api/management/test_stored_routes.py",
    "tests/api/ngsi_ld/subscriptions/test_backlogs.py",
    "tests/api/ngsi_ld/test_heavy_queries.py",
    "tests/cli/edgecommons/",
    "tests/cluster/",
    "tests/console/",
    "tests/config/test_moving_",
    "tests/main_job/test_crashes.py",
    "tests/routes/alarms/test_served.py",
    "tests/server/test_broadcasts.py",
    "tests/server/test_derived.py",
    "tests/server/test_faults.py",
    "tests/server/test_small_disk.py",
    "tests/sinks/test_file_folders.py",
    "tests/twins/history/test_retention.py",
    "tests/twins/query/test_columns.py",
    "tests/twins/test_erasure.py",
    "tests/wires/mqtt/test_bridge_failures.py",
)


def _starter(folder):
    """Yields a function that starts servers. Afterwards, none may have logged a fault of its own."""
    numbers = itertools.count()
    started = []
    with ExitStack() as stack:

        def start(config=None, **options):
            server = ServerProcess(folder / f"server-{next(numbers)}", config, **options)
            started.append(stack.enter_context(server))
            return server

        yield start
    for server in started:
        assert "Traceback" not in server.log(), server.log()[-6000:]


@pytest.fixture
def start_server(tmp_path):
    yield from _starter(tmp_path)


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory):
    yield from _starter(tmp_path_factory.mktemp("servers"))


@pytest.fixture(scope="module")
def server(start_module_server):
    """One server with the default config, shared by a module's tests."""
    return start_module_server()


@pytest.fixture(params=["sqlite", "postgres"])
def store_place(request, tmp_path):
    """A folder for the embedded store, and then the URL of a new database."""
    return new_database() if request.param == "postgres" else tmp_path


def pytest_configure(config):
    config.addinivalue_line("markers", "embedded_store: it looks at the embedded store's files")
    config.addinivalue_line("markers", "long: `run.py test` leaves it out, unless given `-m long`")


def pytest_itemcollected(item):
    if item.nodeid.startswith(LONG):
        item.add_marker("long")


def pytest_collection_modifyitems(config, items):
    if os.environ.get("TEST_STORE"):
        config.hook.pytest_deselected(items=[item for item in items if _is_embedded(item)])
        items[:] = [item for item in items if not _is_embedded(item)]


def _is_embedded(item):
    return item.get_closest_marker("embedded_store") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    return _without_skips_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _without_skips_in_ci(report)


def _without_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI provides everything, so nothing may skip: {report.longrepr}"
    return report
