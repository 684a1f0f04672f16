from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import Device
from tests.support.main_job import example_config
from tests.support.server import run_headrace, wait_until


def test_a_backup_taken_under_load_restores_to_one_moment(start_server, tmp_path):
    server = start_server(example_config())
    device = Device(server)
    copy = tmp_path / "copy.db"
    with ThreadPoolExecutor() as pool:
        pool.submit(device.send, 1_000_000)
        wait_until(lambda: device.acknowledged > 20)
        before = device.acknowledged
        taken = run_headrace("backup", copy, "--data", server.data)
        while_running = run_headrace("restore", copy, "--data", server.data, "--replace")
        server.stop()
    assert taken.returncode == 0, taken.stderr
    assert "in use by another server" in while_running.stderr
    assert "add --replace" in run_headrace("restore", copy, "--data", server.data).stderr
    assert run_headrace("restore", copy, "--data", server.data, "--replace").returncode == 0
    assert len(list(server.data.glob("replaced-*/headrace.db"))) == 1
    server.start()
    kept = device.kept()
    assert before <= len(kept) < device.acknowledged
    device.acknowledged = len(kept) - 10  # the producer's mark is of the same moment
    assert device.send(20)
    assert device.kept() == list(range(len(kept) + 10))


def test_a_damaged_backup_is_not_restored_and_none_is_overwritten(server, tmp_path):
    copy = tmp_path / "copy.db"
    assert run_headrace("backup", copy, "--data", server.data).returncode == 0
    assert "exists" in run_headrace("backup", copy, "--data", server.data).stderr
    copy.write_bytes(copy.read_bytes()[:-5000])
    assert "is damaged" in run_headrace("restore", copy, "--data", tmp_path / "new").stderr
    assert not (tmp_path / "new").exists()


def test_a_store_that_was_left_for_postgresql_does_not_pass_for_a_backup(server, tmp_path):
    environment = {"HEADRACE_DATA": str(server.data), "HEADRACE_POSTGRES": "postgresql://127.0.0.1:1/plant"}
    result = run_headrace("backup", "copy.db", cwd=tmp_path, env=environment)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "PostgreSQL: connection failed" in result.stderr
    assert "the data is in PostgreSQL" in run_headrace("verify", cwd=tmp_path, env=environment).stderr


@pytest.mark.parametrize("command", ["backup", "export"])
def test_a_copy_is_private_and_a_place_that_cannot_take_it_is_explained(command, server, tmp_path):
    copy, leftover = tmp_path / "copy", tmp_path / "copy.partial"
    leftover.write_text("of a run that was killed")
    leftover.chmod(0o644)
    assert run_headrace(command, copy, "--data", server.data).returncode == 0
    assert (copy.stat().st_mode & 0o777, leftover.exists()) == (0o600, False)
    for place in (copy / "below-a-file", tmp_path / ("x" * 300)):
        said = run_headrace(command, place, "--data", server.data).stderr
        assert "cannot write" in said and "Traceback" not in said
