"""The `headrace` command. Each subcommand is imported only when it runs."""

import io
import os
import sys
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Literal

from cyclopts import App, CycloptsError, Group

from headrace.cli.exits import EXIT_BAD_INPUT, EXIT_BROKEN_PIPE, EXIT_INTERRUPTED

_COMMANDS = {
    "Run a server": {
        "init": "headrace.cli.init:init",
        "serve": "headrace.cli.serve:serve",
        "demo": "headrace.cli.demo:demo",
        "local-cluster": "headrace.cli.local_cluster.command:local_cluster",
        "processor": "headrace.cli.processor:processor",
    },
    "Work on a config": {
        "check": "headrace.cli.check:check",
        "test": "headrace.cli.route_tests:test",
        "config": "headrace.cli.config:app",
        "convert": "headrace.cli.convert:app",
        "browse": "headrace.cli.browse:browse",
    },
    "Send and watch": {
        "replay": "headrace.cli.replay:replay",
        "pub": "headrace.cli.manage.messages:pub",
        "sub": "headrace.cli.manage.messages:sub",
        "topics": "headrace.cli.manage.topics:topics",
        "trace": "headrace.cli.manage.trace:trace",
    },
    "Look and steer": {
        "status": "headrace.cli.manage.status:status",
        "top": "headrace.cli.manage.status:top",
        "nodes": "headrace.cli.manage.status:nodes",
        "alarms": "headrace.cli.manage.alarms:app",
        "queues": "headrace.cli.manage.queues:app",
        "exchanges": "headrace.cli.manage.topology:exchanges",
        "bindings": "headrace.cli.manage.topology:bindings",
        "policies": "headrace.cli.manage.policies:app",
        "retained": "headrace.cli.manage.retained:app",
        "consumers": "headrace.cli.manage.topology:consumers",
        "delayed": "headrace.cli.manage.delayed:app",
        "routes": "headrace.cli.manage.routes:app",
        "receivers": "headrace.cli.manage.receivers:app",
        "sources": "headrace.cli.manage.sources:app",
        "twins": "headrace.cli.manage.twins:app",
        "connections": "headrace.cli.manage.connections:connections",
        "sessions": "headrace.cli.manage.connections:sessions",
        "bridges": "headrace.cli.manage.connections:bridges",
        "sinks": "headrace.cli.manage.connections:sinks",
    },
    "Administer": {
        "user": "headrace.cli.user:app",
        "roles": "headrace.cli.manage.access:roles",
        "audit": "headrace.cli.manage.access:audit",
        "namespaces": "headrace.cli.manage.access:namespaces",
        "producers": "headrace.cli.manage.access:producers",
        "backup": "headrace.cli.backup:backup",
        "restore": "headrace.cli.backup:restore",
        "export": "headrace.cli.transfer:export",
        "import": "headrace.cli.transfer:import_",
        "verify": "headrace.cli.backup:verify",
    },
}


def application(chosen: str) -> App:
    """Without a `chosen` command all are imported, for the help that lists them."""
    is_known = any(chosen in commands for commands in _COMMANDS.values())
    app = App(
        name="headrace",
        help="Sensor data from the wire to twins and archives, exactly once.",
        version=lambda: version("headrace"),
    )
    for position, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=position)
        for order, (name, function) in enumerate(commands.items()):
            command = function if is_known else resolve_name(function)
            if isinstance(command, App):
                command.group, command.sort_key = group, order
                app.command(command, name=name)
            else:
                app.command(command, name=name, group=group, sort_key=order)

    @app.command
    def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
        """Print a shell's completion script. In bash: source <(headrace completion bash)"""
        print(app.generate_completion(shell=shell))

    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(sys.argv[1] if len(sys.argv) > 1 else "")(exit_on_error=False)
    except CycloptsError:  # which has been printed
        sys.exit(EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_BROKEN_PIPE)
