"""The edgecommons `component` block: its routes, and their defaults. Our own keys may be mixed in."""

import copy
import logging
import re
from pathlib import Path
from typing import Any, TypeVar

from headrace.config.explaining import converted
from headrace.core.settings import ConfigError
from headrace.routes.config import Defaults, RouteConfig

T = TypeVar("T")

log = logging.getLogger(__name__)

_ROUTE_DEFAULTS = {
    "dialect": "edgecommons",
    "maxQueue": 256,
    "onFull": "drop",
    "onMaxKeys": "evict",
    "maxDeadLetters": 100_000,
}
_PATH_KEYS = ("key", "field", "by", "partitionKey")
# In edgecommons these paths name members of the body. In ours they would be roots.
_NOT_A_ROOT = re.compile(r"topic(?:$|\.|\[\])|(?:tags|header)$")


def defaults_of(shared: dict[str, Any]) -> Defaults:
    key = "component.global.defaults"
    given = converted(shared.get("defaults", {}), dict[str, Any], key)
    defaults = {"key": "body.signal.id", **given}
    _root_paths(defaults, _PATH_KEYS)
    defaults["scriptsDir"] = str(
        Path.cwd() / converted(given.get("scriptsDir", ""), str, f"{key}.scriptsDir")
    )
    return _ignoring_unknown_keys(defaults, Defaults, key)


def route_of(instance: dict[str, Any], defaults: Defaults, key: str) -> RouteConfig:
    route = {**_ROUTE_DEFAULTS, **copy.deepcopy(instance)}
    if isinstance(route["maxQueue"], int):
        route["maxQueue"] = max(route["maxQueue"], 1)
    _root_paths(route, _PATH_KEYS)
    if isinstance(publish := route.get("publish"), dict):
        _root_paths(publish, _PATH_KEYS)
        is_northbound = str(route.get("target") or defaults.target).lower() == "northbound"
        if not is_northbound or str(publish.get("qos")).lower() != "atmostonce":
            publish.pop("qos", None)
    for stage in route["pipeline"] if isinstance(route.get("pipeline"), list) else []:
        for kind, settings in stage.items() if isinstance(stage, dict) else ():
            if isinstance(settings, dict):
                _root_paths(settings, (*_PATH_KEYS, "value") if kind == "aggregate" else _PATH_KEYS)
    return _ignoring_unknown_keys(route, RouteConfig, key)


def _root_paths(block: dict[str, Any], keys: tuple[str, ...]) -> None:
    for key in keys:
        if isinstance(path := block.get(key), str) and _NOT_A_ROOT.match(path):
            block[key] = f"body.{path}"


def _ignoring_unknown_keys(block: dict[str, Any], schema: type[T], key: str) -> T:
    """edgecommons ignores unknown keys, except for a stage's name and inside a script stage."""
    while True:
        try:
            return converted(block, schema, key)
        except ConfigError as error:
            inner_key = error.key.removeprefix(key)
            is_strict = re.match(r"\.pipeline\[\d+\]\.(script\.|[^.]*$)", inner_key)
            if is_strict or not error.cause.startswith("unknown key") or not _remove(block, inner_key):
                raise
            log.warning("%s is ignored: %s", error.key, error.cause)


def _remove(block: Any, key: str) -> bool:
    *steps, last = [
        int(index) if index else name for name, index in re.findall(r"\.([^.\[]*)|\[(\d+)\]", key)
    ]
    try:
        for step in steps:
            block = block[step]
        del block[last]
    except (LookupError, TypeError):  # a key with a dot in it
        return False
    return True
