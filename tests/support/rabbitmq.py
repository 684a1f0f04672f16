"""A real RabbitMQ, with its own epmd. Every port is on loopback."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.ports import reserve_port
from tests.support.server import wait_until

PROGRAMS = Path("/usr/lib/rabbitmq/bin")  # Debian's wrappers in /usr/sbin would switch to another user


@contextmanager
def rabbitmq(folder, definitions):
    """Yields the AMQP port, and the file to which RabbitMQ has exported what it made of `definitions`."""
    if not (PROGRAMS / "rabbitmq-server").exists():
        pytest.skip("rabbitmq-server is not installed")
    amqp, epmd, distribution, control = (str(reserve_port()) for _ in range(4))
    (folder / "given.json").write_text(json.dumps(definitions))
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{amqp}\nload_definitions = {folder}/given.json\n"
    )
    (folder / "plugins").write_text("[].\n")
    (folder / "env.conf").touch()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": epmd,
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none",
        "RABBITMQ_NODENAME": f"test{amqp}@localhost",
        "RABBITMQ_DIST_PORT": distribution,
        "RABBITMQ_CTL_DIST_PORT_MIN": control,
        "RABBITMQ_CTL_DIST_PORT_MAX": control,
        "RABBITMQ_CONF_ENV_FILE": str(folder / "env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        "RABBITMQ_LOGS": "-",
        "RUNNING_UNDER_SYSTEMD": "true",  # the script then becomes the broker, and does not fork it
    }
    log, exported = folder / "rabbitmq.log", folder / "definitions.json"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        for command in (["epmd", "-address", "127.0.0.1", "-port", epmd], [PROGRAMS / "rabbitmq-server"]):
            process = stack.enter_context(
                subprocess.Popen(
                    command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
            )
            stack.callback(process.kill)

        def has_started():
            assert process.poll() is None, log.read_text()[-3000:]
            return "Server startup complete" in log.read_text()

        wait_until(has_started, 240, "RabbitMQ to start")
        export = [PROGRAMS / "rabbitmqctl", "export_definitions", exported]
        subprocess.run(export, cwd=folder, env=env, check=True, timeout=120)
        yield int(amqp), exported
