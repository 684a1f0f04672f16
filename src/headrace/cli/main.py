"""The `headrace` command. Each subcommand is imported only when it runs."""

import io
import sys
from importlib.metadata import version

from cyclopts import App

_COMMANDS = {
    "serve": "headrace.cli.serve:serve",
    "demo": "headrace.cli.demo:demo",
    "replay": "headrace.cli.replay:replay",
    "check": "headrace.cli.check:check",
    "test": "headrace.cli.route_tests:test",
    "processor": "headrace.cli.processor:processor",
    "backup": "headrace.cli.backup:backup",
    "restore": "headrace.cli.backup:restore",
    "export": "headrace.cli.transfer:export",
    "import": "headrace.cli.transfer:import_",
    "verify": "headrace.cli.backup:verify",
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    app = App(
        name="headrace",
        help="Sensor data from the wire to twins and archives, exactly once.",
        version=lambda: version("headrace"),
    )
    for name, function in _COMMANDS.items():
        app.command(function, name=name)
    app()
