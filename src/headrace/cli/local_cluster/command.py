"""`headrace local-cluster`."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Final

from cyclopts import Parameter, validators

from headrace.cli.local_cluster.nats import three_servers
from headrace.cli.local_cluster.postgres import LocalPostgres
from headrace.storage.errors import StoreError

_VARIABLES_FILE: Final = "cluster.env"
_FIRST_PORTS: Final = {"mqtt": 1883, "amqp": 5672, "stomp": 61613, "http": 9090}


def local_cluster(
    *,
    config: Annotated[Path | None, Parameter(name=["--config", "-c"])] = None,
    data: Path = Path("headrace-cluster"),
    nodes: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=9))] = 3,
    free_ports: bool = False,
    allow_unsynced: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Run a whole cluster on this machine: three NATS servers, PostgreSQL and some nodes.

    It needs the programs nats-server (2.10 or later) and PostgreSQL. A node that you kill stays down.

    Parameters
    ----------
    config
        The config file of every node. By default headrace.yaml, if it is here.
    data
        The folder of all their data and logs. File sinks write to its folder `files`.
    nodes
        How many. The first has the usual ports, and each further one the next.
    free_ports
        Use any free ports instead.
    allow_unsynced
        Let NATS answer before it syncs, as 2.9 does. A power cut can then lose acknowledged messages.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            environment = _start_servers(data.resolve(), not allow_unsynced, stack)
            started = []
            for number in range(nodes):
                flags = [
                    f"--{wire}=127.0.0.1:{0 if free_ports else port + number}"
                    for wire, port in _FIRST_PORTS.items()
                ]
                flags += [f"--node=node-{number + 1}", f"--data={data / f'node-{number + 1}'}"]
                started.append(
                    _start_node([*flags, *([f"--config={config}"] if config else [])], environment, stack)
                )
            stack.callback(_ask_all_to_stop, started)
            _show_banners(started)
            print(f"For `backup` or a further node, first run: . {shlex.quote(str(data / _VARIABLES_FILE))}")
            print("The cluster is ready. Try `headrace nodes`, or kill a node. Ctrl-C stops all.", flush=True)
            while any(node.poll() is None for node in started):
                time.sleep(0.2)
    except KeyboardInterrupt:
        pass
    except StoreError as error:
        sys.exit(f"headrace: {error}")


def _start_servers(folder: Path, syncs: bool, stack: ExitStack) -> dict[str, str]:
    """Returns the nodes' environment, where other users cannot read the database's password."""
    try:
        from headrace.cli.local_cluster.forming import wait_until_formed
    except ModuleNotFoundError as error:
        raise StoreError(
            f"a cluster needs {error.name}; install it with: pip install 'headrace[cluster]'"
        ) from None
    folder.mkdir(parents=True, exist_ok=True)
    servers = three_servers(folder, syncs=syncs)
    postgres = LocalPostgres(folder / "postgres")
    stack.callback(postgres.stop)
    postgres.start()
    for server in servers:
        stack.callback(server.stop)
        server.start()
    asyncio.run(wait_until_formed(servers))
    variables = {
        "HEADRACE_POSTGRES": postgres.url(),
        "HEADRACE_NATS": ",".join(server.url for server in servers),
        "HEADRACE_NATS_MONITOR": ",".join(server.monitor_url for server in servers),
        "HEADRACE_ALLOW_UNSYNCED": str(not syncs),
        "HEADRACE_SHARED_FOLDER": str(folder / "files"),
    }
    (file := folder / _VARIABLES_FILE).touch(0o600)
    file.write_text("".join(f"export {name}={shlex.quote(text)}\n" for name, text in variables.items()))
    return os.environ | variables


def _start_node(flags: list[str], environment: dict[str, str], stack: ExitStack) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "headrace", "serve", *flags]
    node = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    stack.callback(node.wait)
    stack.callback(node.terminate)
    return node


def _ask_all_to_stop(nodes: list[subprocess.Popen[str]]) -> None:
    """Stops them together, or each would take over the work of the one before."""
    for node in nodes:
        node.terminate()


def _show_banners(nodes: list[subprocess.Popen[str]]) -> None:
    for node in nodes:
        assert node.stdout is not None
        while (line := node.stdout.readline()) != "Ready.\n":
            if not line:
                raise StoreError("a node did not start; its message is above")
            print(line, end="")
        print(f"  Process {node.pid}")
