"""`headrace processor`."""

import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headrace.cli.exits import refuse
from headrace.core.settings import ConfigError

_WORDS = Parameter(consume_multiple=True, negative="")


def processor(
    *,
    platform: str = "auto",
    transport: Annotated[list[str] | None, _WORDS] = None,
    config: Annotated[list[str] | None, _WORDS, Parameter(name=["--config", "-c"])] = None,
    thing: Annotated[str | None, Parameter(name=["--thing", "-t"])] = None,
    data: str | None = None,
    bind: str = "0.0.0.0",
) -> None:
    """Stand in for the edgecommons telemetry processor: run its config against the site's MQTT broker.

    Parameters
    ----------
    platform
        HOST, KUBERNETES or auto.
    transport
        MQTT, and then a file with the messaging block, if the config does not hold it.
    config
        FILE and a path, ENV and a variable, or CONFIGMAP, a folder and a key. By default config.json,
        here or in /etc/edgecommons on Kubernetes.
    thing
        This device's name.
    data
        The folder of the store. By default headrace-data, in the first stream's buffer.path or here.
    bind
        The address of the health and Prometheus ports, where those are on.
    """
    from headrace.cli.attached import launch
    from headrace.cli.attached.running import AttachedProcessor

    try:
        kubernetes = launch.is_kubernetes(platform)
        source, messaging = (
            launch.config_source(config or [], kubernetes),
            launch.messaging_file(transport or []),
        )
    except ConfigError as error:
        refuse(error)
    folder = data or os.environ.get("HEADRACE_DATA")
    loader = launch.Loader(source, messaging, launch.thing_name(thing, kubernetes), folder)
    files = [each for each in (source, messaging) if isinstance(each, Path)]
    AttachedProcessor(loader, files, kubernetes, bind).run()
