"""`headrace serve`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headrace.cli.exits import refuse


def serve(
    *,
    config: Annotated[Path | None, Parameter(name=["--config", "-c"])] = None,
    data: Path | None = None,
    postgres: str | None = None,
    nats: str | None = None,
    nats_monitor: str | None = None,
    nats_system: str | None = None,
    allow_unsynced: Annotated[bool, Parameter(negative="")] = False,
    convert_database: Annotated[bool, Parameter(negative="")] = False,
    roles: str | None = None,
    node: str | None = None,
    mqtt: str | None = None,
    amqp: str | None = None,
    stomp: str | None = None,
    http: str | None = None,
) -> None:
    """Run the server. Flags beat HEADRACE_* variables, which beat the config file.

    Parameters
    ----------
    config
        A YAML, JSON or TOML file. By default headrace.yaml, if it is here.
    data
        The folder of the store. By default ./headrace-data.
    postgres
        The URL of a PostgreSQL database, to use instead of the embedded store.
    nats
        URL[,URL...] of NATS servers with JetStream. It makes this a node of a cluster.
    nats_monitor
        URL[,URL...] of every NATS server's monitoring port, where a node checks that it syncs.
    nats_system
        In place of --nats-monitor, URL[,URL...] of NATS with a user of its system account.
    allow_unsynced
        Start on a NATS that may not sync. A power cut can then lose acknowledged messages.
    convert_database
        Let a cluster take over the twins of a single server's database. That cannot be undone.
    roles
        In a cluster, some of wires,routes,twins. By default all.
    node
        In a cluster, this node's name. By default the host's.
    mqtt
        HOST:PORT or off. By default 127.0.0.1:1883.
    amqp
        HOST:PORT or off. By default 127.0.0.1:5672.
    stomp
        HOST:PORT or off. By default 127.0.0.1:61613.
    http
        HOST:PORT or off. By default 127.0.0.1:9090.
    """
    from headrace.cli.process import first_config, run_server
    from headrace.config.loading import find_file, load, settings_from_environment

    flags = {"data": data, "postgres": postgres, "nats": nats, "roles": roles, "node": node}
    flags |= {"nats_monitor": nats_monitor, "nats_system": nats_system}
    flags |= {"allow_unsynced": "true" if allow_unsynced else None}
    flags |= {"convert_database": "true" if convert_database else None}
    flags |= {"mqtt": mqtt, "amqp": amqp, "stomp": stomp, "http": http}
    overrides = settings_from_environment() | {key: str(value) for key, value in flags.items() if value}
    path = find_file(config)
    load_config = partial(load, path, overrides)
    loaded = first_config(load_config)
    if loaded.config.nats is None:
        run_server(loaded, load_config)
        return
    try:
        from headrace.cli.node import run_node
    except ModuleNotFoundError as error:
        refuse(f"a cluster needs {error.name}; install it with: pip install 'headrace[cluster]'")
    run_node(path, overrides)
