"""A real Celery worker, with the server as its broker and its result backend."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from celery import Celery

from tests.support.server import wait_until


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    url = f"amqp://guest:guest@127.0.0.1:{server.amqp_port}//"
    log = tmp_path_factory.mktemp("celery") / "worker.log"
    words = "-m celery -A celery_tasks worker --concurrency 1 --events -n worker@test -l info --logfile"
    environment = os.environ | {"TEST_BROKER_URL": url, "C_FORCE_ROOT": "1"}
    with (
        subprocess.Popen(
            [sys.executable, *words.split(), log], cwd=Path(__file__).parent, env=environment
        ) as worker,
        Celery(broker=url, backend="rpc://") as app,
    ):
        try:
            wait_until(lambda: log.exists() and "ready." in log.read_text(), 90, "the worker")
            yield app
        finally:
            worker.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()


def test_task_gives_its_result(app):
    results = [app.send_task("add", (number, 1)) for number in range(20)]
    assert [each.get(timeout=60) for each in results] == list(range(1, 21))


def test_delayed_task_is_not_early_and_holds_no_other_back(app):
    for _ in range(6):  # more than the worker's prefetch, which it has to widen
        app.send_task("now", countdown=600)
    began = time.time()
    assert app.send_task("now", countdown=0.5).get(timeout=60) >= began + 0.5


def test_task_is_retried(app):
    assert app.send_task("third_time").get(timeout=60) == 2


def test_events_tell_of_a_task(app):
    events = []
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        with receiver.consumer_context(wakeup=False) as (listening, _, _):
            task = app.send_task("add", (1, 2))

            def story():
                with suppress(TimeoutError):
                    listening.drain_events(timeout=0.1)
                kinds = [each["type"] for each in events if each.get("uuid") == task.id]
                return kinds if "task-succeeded" in kinds else None

            assert wait_until(story, 60) == ["task-received", "task-started", "task-succeeded"]


def test_inspect(app):
    inspect = app.control.inspect(["worker@test"], timeout=60)
    assert inspect.ping() == {"worker@test": {"ok": "pong"}}
    assert inspect.registered() == {"worker@test": ["add", "now", "third_time"]}
    assert [queue["name"] for queue in inspect.active_queues()["worker@test"]] == ["celery"]
