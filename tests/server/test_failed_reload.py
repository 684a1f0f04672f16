"""A bug met while a reload is prepared leaves the server running as it was."""

import pytest

from tests.support.faults import sabotaged
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import ServerProcess

FAILING = """
import os
from {module} import {owner} as owner
real = owner.{function}
def failing(*arguments, **named):
    if os.path.exists("fail"):
        raise RuntimeError("a bug")
    return real(*arguments, **named)
owner.{function} = failing
"""


@pytest.mark.parametrize(
    ("module", "owner", "function"),
    [("headrace.config", "loading", "load"), ("headrace.server.listeners", "Listeners", "prepare")],
)
def test_the_old_config_stays_and_a_later_reload_works(tmp_path, module, owner, function):
    env = sabotaged(tmp_path, FAILING.format(module=module, owner=owner, function=function))
    with ServerProcess(tmp_path / "server", {}, env=env) as server:  # the fixtures allow no traceback
        (server.folder / "fail").touch()
        assert not server.reload(server.config_path.read_text())
        assert "RuntimeError" in server.log()
        with PlainMqtt(server.mqtt_port) as client:
            assert client.publish("a") == 0
        (server.folder / "fail").unlink()
        assert server.reload(server.config_path.read_text())
