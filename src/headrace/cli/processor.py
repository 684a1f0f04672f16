"""`headrace processor`."""

import os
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
    """Stand in for the edgecommons telemetry processor: run its config against the site's local bus.

    Parameters
    ----------
    platform
        HOST, KUBERNETES, GREENGRASS or auto.
    transport
        MQTT, and then a file with the messaging block, if the config does not hold it. Or IPC, which is
        the default on Greengrass.
    config
        FILE and a path; ENV and a variable; CONFIGMAP, a folder and a key; or GG_CONFIG, a component and
        a key. By default config.json, here or in /etc/edgecommons on Kubernetes, and GG_CONFIG on Greengrass.
    thing
        This device's name.
    data
        The folder of the store. By default headrace-data, in the first stream's buffer.path or here.
    bind
        The address of the health and Prometheus ports, where those are on.
    """
    from headrace.cli.edgecommons import launch
    from headrace.cli.edgecommons.running import AttachedProcessor

    try:
        platform = launch.platform_name(platform)
        bus = launch.transport_of(transport or [], platform)
        source = launch.config_source(config or [], platform)
    except ConfigError as error:
        refuse(error)
    kubernetes = platform == "KUBERNETES"
    folder = data or os.environ.get("HEADRACE_DATA")
    loader = launch.ConfigLoader(source, bus, launch.thing_name(thing, kubernetes), folder)
    AttachedProcessor(loader, kubernetes, bind).run()
