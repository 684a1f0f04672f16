"""Nothing acknowledged is lost, nothing unwritten is acknowledged, and the message says what to do."""

import resource
import shutil
from contextlib import closing

import apsw
import httpx
import pika
import pytest

from tests.support.faults import Device, sabotaged
from tests.support.main_job import example_config
from tests.support.server import WIRES, run_headrace, wait_until

ALL_OFF = [word for wire in WIRES for word in (f"--{wire}", "off")]

# Each puts `sync(file)` in the place of the disk. Where the kernel cannot sync, both use the thread.
DISK_UNDER = {
    "kernel": """
from headrace.storage.sqlite.kernel_syncer import KernelSyncer
os.fdatasync = sync
submit, result, errors = KernelSyncer._submit, KernelSyncer._result, []
def submit_to_disk(self):
    try:
        sync(self._wal)
    except OSError as error:
        errors.append(error.errno)
    submit(self)
KernelSyncer._submit = submit_to_disk
KernelSyncer._result = lambda self: result(self) or (-errors.pop() if errors else 0)
""",
    "thread": """
from headrace.core import linux_aio
os.fdatasync = sync
for calls in linux_aio._CALLS_BY_MACHINE.values():
    calls["io_setup"] = -1
""",
}

FAILING_SYNC = """
import errno, os
real = os.fdatasync
def sync(file):
    if os.path.exists("broken"):
        raise OSError(errno.EIO, "Input/output error")
    real(file)
"""

# The platter holds the log as it was when the last finished sync began.
REMEMBERING_SYNC = """
import os, time
def sync(file):
    log = os.pread(file, os.fstat(file).st_size, 0)
    time.sleep(0.005)
    with open("platter.new", "wb") as platter:
        platter.write(log)
    os.replace("platter.new", "platter")
"""
NO_SYNC = """
import os
open("platter", "ab").close()
sync = lambda file: None
"""

JUMPING_CLOCK = """
import time
real = time.time_ns
def time_ns():
    try:
        return real() + int(open("jump").read()) * 10**9
    except (OSError, ValueError):
        return real()
time.time_ns = time_ns
time.time = lambda: time_ns() / 1e9
"""


@pytest.fixture(params=DISK_UNDER)
def disk(request, tmp_path):
    return lambda sync: sabotaged(tmp_path, sync + DISK_UNDER[request.param])


def channel_to(server):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port)).channel()


def assert_it_goes_on_exactly_once(device):
    assert device.kept()[: device.acknowledged] == list(range(device.acknowledged))
    assert device.send(20)
    assert device.kept() == list(range(device.acknowledged))


def test_a_full_disk(start_server):
    server = start_server(example_config())
    device = Device(server)
    assert device.send(20)
    room = (server.data / "headrace.db-wal").stat().st_size + 200_000
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, room))
    assert not device.send(2000)
    assert server.process.wait(20) == 3
    assert "free space on the disk" in server.log()
    server.start()
    assert_it_goes_on_exactly_once(device)


def test_a_failing_sync(start_server, disk):
    server = start_server(example_config(), env=disk(FAILING_SYNC))
    device = Device(server)
    assert device.send(20)
    (server.folder / "broken").touch()
    assert not device.send(1)
    assert server.process.wait(20) == 3
    assert "the store cannot be written ([Errno 5] Input/output error)" in server.log()
    (server.folder / "broken").unlink()
    server.start()
    assert_it_goes_on_exactly_once(device)


def after_a_power_cut(start_server, env):
    server = start_server(example_config(), env=env)
    device = Device(server)
    assert device.send(50)
    server.kill()
    shutil.copyfile(server.folder / "platter", server.data / "headrace.db-wal")
    (server.data / "headrace.db-shm").unlink()
    server.start()
    return device


def test_a_power_cut(start_server, disk):
    assert_it_goes_on_exactly_once(after_a_power_cut(start_server, disk(REMEMBERING_SYNC)))


def test_the_power_cut_does_lose_readings_once_the_sync_is_removed(start_server, disk):
    device = after_a_power_cut(start_server, disk(NO_SYNC))
    assert len(device.kept()) < device.acknowledged


def test_a_clock_that_jumps(start_server, tmp_path):
    server = start_server(example_config(), env=sabotaged(tmp_path, JUMPING_CLOCK))
    device = Device(server)
    for days in (0, -400, 400, 0):
        (server.folder / "jump").write_text(str(days * 86400))
        assert_it_goes_on_exactly_once(device)
    server.crash_and_restart()
    assert_it_goes_on_exactly_once(device)


@pytest.mark.parametrize("start", [0, 4096], ids=["header", "tables"])
def test_a_damaged_store_is_refused(start_server, tmp_path, start):
    server = start_server(example_config())
    assert Device(server).send(20)
    server.stop()
    with (server.data / "headrace.db").open("r+b") as file:
        file.seek(start)
        file.write(b"\xa5" * 20_000)
    for command in (["serve", *ALL_OFF], ["verify"]):
        result = run_headrace(*command, "--data", server.data, cwd=tmp_path)
        assert result.returncode != 0
        assert "backup" in result.stderr
        assert "Traceback" not in result.stderr


def test_a_damaged_message_is_reported_instead_of_delivered(start_server):
    server = start_server()
    channel = channel_to(server)
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", b"open valve 1")
    server.stop()
    path = server.data / "headrace.db"
    path.write_bytes(path.read_bytes().replace(b"open valve 1", b"open valve 7"))
    assert "do not match their checksums" in run_headrace("verify", path).stderr
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        channel_to(server.start()).basic_get("q")
    assert server.process.wait(20) == 3
    assert "restore it from a backup" in server.log()


def test_a_damaged_change_to_a_twin_is_reported_instead_of_replayed(start_server, tmp_path):
    server = start_server()
    entities = f"{server.url}/ngsi-ld/v1/entities"
    httpx.post(entities, json={"id": "urn:x:1", "type": "Valve", "order": "wait"}).raise_for_status()
    httpx.post(f"{entities}/urn:x:1/attrs", json={"order": "open valve 1"}).raise_for_status()
    server.kill()
    with closing(apsw.Connection(str(server.data / "headrace.db"))) as db:
        db.execute("UPDATE twin_journal SET data = unhex(replace(hex(data), hex('valve 1'), hex('valve 7')))")
    for command in (["verify"], ["export", "store.export"], ["serve", *ALL_OFF]):
        result = run_headrace(*command, "--data", server.data, cwd=tmp_path)
        assert result.returncode != 0
        assert "the twins' journal" in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("limits", "alarm"), [({"diskFreeMibMin": 2**40}, "low on disk"), ({"memoryMibMax": 1}, "low on memory")]
)
def test_near_a_limit_publishers_are_held_while_consumers_drain(start_server, limits, alarm):
    server = start_server()
    publisher = channel_to(server)
    publisher.queue_declare("q", durable=True)
    publisher.basic_publish("", "q", b"before")
    publisher.queue_declare("q", passive=True)
    events = []
    publisher.connection.add_on_connection_blocked_callback(lambda *_: events.append("blocked"))
    publisher.connection.add_on_connection_unblocked_callback(lambda *_: events.append("unblocked"))
    assert server.reload({"limits": limits})
    wait_until(lambda: f"{alarm}, so publishers are held back" in server.log())
    publisher.basic_publish("", "q", b"last before the hold")
    wait_until(lambda: publisher.connection.process_data_events() or events == ["blocked"])
    publisher.basic_publish("", "q", b"held")
    entity = {"id": "urn:ngsi-ld:Pump:1", "type": "Pump"}
    assert httpx.post(f"{server.url}/ngsi-ld/v1/entities", json=entity).status_code == 503
    consumer = channel_to(server)
    drained = [consumer.basic_get("q", auto_ack=True)[2] for _ in range(3)]
    assert drained == [b"before", b"last before the hold", None]
    assert server.reload({})
    wait_until(lambda: publisher.connection.process_data_events() or events == ["blocked", "unblocked"])
    assert wait_until(lambda: consumer.basic_get("q")[2]) == b"held"
