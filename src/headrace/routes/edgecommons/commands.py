"""The command verbs, addressed to the whole processor or to one route."""

import hashlib
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.site import Site

BUILT_IN_VERBS = ("describe", "get-configuration", "ping", "reload-config", "status")

Reloaded = Callable[[ConfigError | None], None]
Reply = Callable[[dict[str, Any]], None]


class Controls(Protocol):
    """Each `route` is an id, or None for all. An unknown id matches nothing."""

    site: Site

    def status(self) -> dict[str, Any]: ...
    def shown_config(self) -> Any: ...
    def reload_config(self, done: Reloaded) -> None: ...
    def stats(self, route: str | None) -> list[dict[str, Any]]: ...
    def flush_then(self, route: str | None, done: Callable[[int], None]) -> None: ...
    def pause(self, route: str | None) -> list[str]: ...
    def resume(self, route: str | None) -> list[str]: ...


class _Refusal(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def inbox_filters(site: Site) -> list[str]:
    return [f"{site.base_topic}/cmd/#", f"{site.base_topic}/+/cmd/#", f"{site.device_topic}/_bcast/cmd/#"]


def addressee(topic: str, site: Site) -> tuple[str | None, str]:
    """The route that an inbox topic names, if any, and the verb."""
    address = topic.removeprefix(site.base_topic)
    route, _, verb = (address + "/").partition("/cmd/")
    return route[1:] or None, verb[:-1]


class CommandVerbs:
    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._verbs: dict[str, Callable[[str | None], dict[str, Any]]] = {
            "describe": self._describe,
            "get-configuration": lambda _: {"config": controls.shown_config()},
            "ping": lambda _: controls.status(),
            "status": lambda _: controls.status(),
            "get-stats": lambda route: {"routes": controls.stats(route)},
            "pause": lambda route: {"paused": controls.pause(route)},
            "resume": lambda route: {"resumed": controls.resume(route)},
        }
        self._names = sorted([*self._verbs, "flush", "reload-config"])

    def answer(self, verb: str, route: str | None, body: Any, reply: Reply) -> None:
        """Run a verb, and hand `reply` the body of its reply."""
        try:
            if verb not in self._names:
                raise _Refusal("UNKNOWN_VERB", f"{verb[:100]!r} is not a verb; use {', '.join(self._names)}")
            chosen = _chosen_route(verb, route, body)
            if verb == "reload-config":
                self._controls.reload_config(lambda error: reply(_reload_outcome(error)))
            elif verb == "flush":
                self._controls.flush_then(
                    chosen, lambda count: reply({"ok": True, "result": {"flushed": count}})
                )
            else:
                reply({"ok": True, "result": self._verbs[verb](chosen)})
        except _Refusal as refusal:
            reply(_failure(refusal.code, str(refusal)))

    def _describe(self, _: str | None) -> dict[str, Any]:
        commands = [
            {"verb": verb, "builtIn": verb in BUILT_IN_VERBS, "scope": "both"} for verb in self._names
        ]
        return {
            "schemaVersion": "edgecommons.component.describe.v1",
            "component": self._controls.site.component,
            "commands": commands,
            "panels": [],
            "digest": "sha256:" + hashlib.sha256(msgspec.json.encode(commands)).hexdigest(),
        }


def _failure(code: str, message: str) -> dict[str, Any]:
    return {"ok": False, "error": {"code": code, "message": message}}


def _reload_outcome(error: ConfigError | None) -> dict[str, Any]:
    return (
        {"ok": True, "result": {"reloaded": True}} if error is None else _failure("RELOAD_FAILED", str(error))
    )


def _chosen_route(verb: str, in_topic: str | None, body: Any) -> str | None:
    """The topic's route is authoritative. Without one, `instance` chooses, and then `route`."""
    arguments = body if isinstance(body, dict) else {}
    instance = arguments.get("instance")
    if in_topic is not None:
        if instance is not None and instance != in_topic:
            raise _Refusal("BAD_ARGS", f"the topic names route {in_topic!r}, but body.instance names another")
        return in_topic
    chosen = arguments.get("route") if instance is None and verb not in BUILT_IN_VERBS else instance
    if chosen is not None and not isinstance(chosen, str):
        raise _Refusal("BAD_ARGS", "a route is named by its id, which is a string")
    return chosen
