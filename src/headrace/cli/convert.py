"""`headrace convert`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from headrace.cli.exits import refuse
from headrace.core.settings import ConfigError

if TYPE_CHECKING:
    from headrace.config.converting.conversion import Conversion

app = App(name="convert", help="Print a config that is made from another broker's files.")


@app.command
def mosquitto(conf: Path, /) -> None:
    """Convert a mosquitto.conf, with the password, ACL and included files that it names."""
    from headrace.config.converting.mosquitto import convert_mosquitto

    _print(convert_mosquitto, conf)


@app.command
def rabbitmq(definitions: Path, /) -> None:
    """Convert the file that `rabbitmqctl export_definitions` writes."""
    from headrace.config.converting.rabbitmq import convert_rabbitmq

    _print(convert_rabbitmq, definitions)


def _print(convert: "Callable[[Path], Conversion]", path: Path) -> None:
    try:
        conversion = convert(path)
        print(conversion.text(), end="")
    except ConfigError as error:
        refuse(error)
    if conversion.notes:
        print(f"Read the notes at the top of the config: there are {len(conversion.notes)}.", file=sys.stderr)
