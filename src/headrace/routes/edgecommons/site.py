"""Who this processor is: its identity on the bus, its own topics, and its template variables."""

import re
import uuid
from typing import Any

from headrace.routes.edgecommons import uns
from headrace.routes.edgecommons.protobuf.times import rfc3339

_VARIABLE = re.compile(r"\{([^{}]*)\}")


class Site:
    def __init__(
        self,
        thing_name: str,
        component: str,
        full_name: str,
        hierarchy: list[tuple[str, str]],
        tags: dict[str, str],
        include_root: bool,
    ) -> None:
        """`hierarchy` is each level with its value. The last one is the device."""
        self.thing_name = thing_name  # as configured; `device` is its spelling in topics
        self.device = uns.sanitise(thing_name)
        self.component = component
        self.full_name = full_name
        self.tags = tags
        self.with_site = include_root and len(hierarchy) > 1
        self._hier = [{"level": level, "value": uns.sanitise(value)} for level, value in hierarchy]
        root = f"{uns.ROOT}/{self._hier[0]['value']}" if self.with_site else uns.ROOT
        self.device_topic = f"{root}/{self.device}"
        self.base_topic = f"{self.device_topic}/{component}"
        self._variables = {
            **tags,
            **dict(hierarchy),
            "ComponentName": component,
            "ComponentFullName": full_name,
            "ThingName": thing_name,
        }

    def expand(self, template: str) -> str:
        """Fill in `{ThingName}`, hierarchy levels, tags and the like. Other placeholders stay."""

        def replacement(match: re.Match[str]) -> str:
            return uns.sanitise(self._variables[match[1]]) if match[1] in self._variables else match[0]

        return _VARIABLE.sub(replacement, template)

    def identity(self, instance: str | None = None) -> dict[str, Any]:
        path = "/".join(entry["value"] for entry in self._hier)
        identity = {"hier": self._hier, "path": path, "component": self.component}
        return {**identity, "instance": instance} if instance else identity


def new_header(name: str, version: str, now_ms: int, correlation_id: str | None = None) -> dict[str, Any]:
    return {
        "name": name,
        "version": version,
        "timestamp": rfc3339(now_ms),
        "uuid": str(uuid.uuid4()),
        "correlation_id": correlation_id,
    }
