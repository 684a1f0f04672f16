"""Translates a whole edgecommons config into a `Config`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.config.edgecommons.bridges import LOCAL, bridge_of
from headrace.config.edgecommons.routes import defaults_of, route_of
from headrace.config.edgecommons.schema import NO_NORTHBOUND, EdgecommonsConfig, read_edgecommons
from headrace.config.edgecommons.streams import stream_of
from headrace.config.explaining import converted, under
from headrace.config.schema import Config
from headrace.core.settings import ConfigError
from headrace.routes.config import RouteConfig
from headrace.routes.plan import check_route, local_filters
from headrace.routes.scripts.config import ScriptConfig
from headrace.routes.targets.addressing import NORTHBOUND
from headrace.wires.addresses import OFF

log = logging.getLogger(__name__)

LOG_LEVELS = {"TRACE": "debug", "DEBUG": "debug", "INFO": "info", "WARN": "warning"}
LOG_LEVELS |= {"ERROR": "error", "FATAL": "error"}

MaySkip = Callable[[object], bool]  # given a bad route's id


def default_thing() -> str:
    return os.environ.get("AWS_IOT_THING_NAME") or "NOT_GREENGRASS"


def translate(document: dict[str, Any]) -> dict[str, Any]:
    """For a server that is itself the local broker, so `messaging.local` is ignored."""
    config = _config(read_edgecommons(document), default_thing(), lambda route_id: False)
    ours: dict[str, Any] = msgspec.to_builtins(config)
    return ours


def attached(original: EdgecommonsConfig, thing: str, may_skip: MaySkip) -> Config:
    """For routes that are a client of the site's broker, with no listener of their own."""
    if original.messaging.local is None:
        raise ConfigError(
            "messaging.local", "is missing; add it, or name its file with --transport MQTT FILE"
        )
    config = _config(original, thing, may_skip)
    if not config.routes:
        raise ConfigError("component.instances", "there is no route that can run")
    bus = bridge_of(LOCAL, original.messaging.local, local_filters(config))
    closed: dict[str, Any] = {wire: replace(each, listen=OFF) for wire, each in config.wires().items()}
    return replace(config, bridges=[*config.bridges, bus], **closed)


def _config(original: EdgecommonsConfig, thing: str, may_skip: MaySkip) -> Config:
    identity = {"hierarchy": original.hierarchy.levels, "identity": original.identity, "tags": original.tags}
    log_settings = {"level": LOG_LEVELS[original.logging.level]}
    ours = {"device": thing, **identity, "processor": _component(original), "logging": log_settings}
    config, northbound = converted(ours | {"flushOnStop": True}, Config), original.messaging.northbound
    streams = [
        stream_of(stream, config.site(), f"streaming.streams[{index}]")
        for index, stream in enumerate(original.streaming.streams)
    ]
    bridges = [] if northbound is None else [bridge_of(NORTHBOUND, northbound)]
    try:
        config = replace(
            config, defaults=defaults_of(original.component.shared), streams=streams, bridges=bridges
        )
        return replace(config, routes=_routes(original, config, may_skip))
    except ValueError as error:  # two of one name
        raise ConfigError("", str(error)) from None


def _component(original: EdgecommonsConfig) -> dict[str, Any]:
    heartbeat, metrics = original.heartbeat, original.metric_emission
    on_the_bus = metrics.target == "messaging"
    is_northbound = on_the_bus and metrics.target_config.destination == NORTHBOUND
    return {
        "token": original.component.token,
        "includeRoot": original.topic.include_root,
        "announceConfig": True,
        "heartbeat": {
            **msgspec.to_builtins(heartbeat),
            "measures": [
                name for name, wanted in msgspec.structs.asdict(heartbeat.measures).items() if wanted
            ],
        },
        "metrics": {
            "target": "messaging" if on_the_bus else "log",  # Prometheus is fed from the metric log
            "namespace": metrics.namespace,
            "destination": NORTHBOUND if is_northbound else LOCAL,
            "largeFleetWorkaround": metrics.large_fleet_workaround,
        },
    }


def _routes(original: EdgecommonsConfig, config: Config, may_skip: MaySkip) -> list[RouteConfig]:
    routes = []
    for index, instance in enumerate(original.component.instances):
        key, route = f"component.instances[{index}]", None
        try:
            route = route_of(instance, config.defaults, key)
            _check(config, route, key)
        except ConfigError as error:
            if (route is not None and _has_two_topics(route)) or not may_skip(instance.get("id")):
                raise
            log.error("the route %s is skipped: %s", instance.get("id"), error)
        else:
            routes.append(route)
    return routes


def _check(config: Config, route: RouteConfig, key: str) -> None:
    try:
        check_route(config, route, Path.cwd(), [stream.name for stream in config.streams])
    except ConfigError as error:
        raise under(key, error) from None
    if (route.target or config.defaults.target or "").lower() == NORTHBOUND and not config.bridges:
        raise ConfigError(f"{key}.target", NO_NORTHBOUND)


def _has_two_topics(route: RouteConfig) -> bool:
    """This mistake stops the server's start, whereas any other only skips its route."""
    scripts = [stage.script for stage in route.pipeline if isinstance(stage.script, ScriptConfig)]
    return route.publish.topic is not None and any(script.output for script in scripts)
