"""A route's stored definition, from which it is restored so that a changed config loses none of its state."""

from pathlib import Path

import msgspec

from headrace.core.clock import Clock
from headrace.core.settings import ConfigError
from headrace.routes.config import ProcessorConfig, RouteConfig
from headrace.routes.lookup.reads import TwinReads
from headrace.routes.plan import RoutePlan


class _Definition(msgspec.Struct):
    folder: str
    paused: bool
    settings: msgspec.Raw


def definition_of(plan: RoutePlan, paused: bool) -> bytes:
    return msgspec.json.encode(_Definition(str(plan.folder.absolute()), paused, _own_settings(plan)))


def was_paused(definition: bytes) -> bool:
    return msgspec.json.decode(definition, type=_Definition).paused


def is_unchanged(definition: bytes, plan: RoutePlan) -> bool:
    return msgspec.json.decode(definition, type=_Definition).settings == _own_settings(plan)


def stored_route(definition: bytes) -> RouteConfig:
    stored = msgspec.json.decode(definition, type=_Definition)
    return msgspec.json.decode(stored.settings, type=ProcessorConfig).routes[0]


def stored_plan(definition: bytes, clock: Clock, twin_reads: TwinReads) -> RoutePlan:
    """Raises `ConfigError`, for example if one of its script files has gone."""
    stored = msgspec.json.decode(definition, type=_Definition)
    try:
        settings = msgspec.json.decode(stored.settings, type=ProcessorConfig)
    except msgspec.ValidationError as error:
        raise ConfigError("", str(error)) from None
    return RoutePlan(settings, settings.routes[0], Path(stored.folder), clock, twin_reads)


def _own_settings(plan: RoutePlan) -> msgspec.Raw:
    shared = {name: getattr(plan.settings, name) for name in ProcessorConfig.__struct_fields__}
    return msgspec.Raw(msgspec.json.encode(ProcessorConfig(**{**shared, "routes": [plan.config]})))
