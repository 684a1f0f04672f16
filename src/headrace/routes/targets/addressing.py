"""What a `local`, `northbound` or `stream:<name>` target sends for an item, and on which topic."""

from typing import Any, Final

from headrace.broker.routing.keys import wildcard_fault
from headrace.routes.edgecommons import uns
from headrace.routes.formats import payloads
from headrace.routes.items.item import ENVELOPE, PROTOBUF, Item, Unprocessable
from headrace.routes.items.keys import Key, KeyTemplate
from headrace.routes.items.samples import with_quality_shown
from headrace.routes.stage import RouteContext

LOCAL: Final = "local"
NONE: Final = "none"
NORTHBOUND: Final = "northbound"
STREAM: Final = "stream"
TWIN: Final = "twin"

_TOPIC_BYTES_MAX: Final = 65_535


class TargetAddressing:
    def __init__(self, context: RouteContext, kind: str, partition_key: Key) -> None:
        """Raises `ValueError` for a topic that could never be used."""
        self.partition_key = partition_key
        self._kind = kind
        self._with_site = context.site.with_site
        self._identity: dict[str, Any] = context.identity
        self._template = None if context.publish_topic is None else KeyTemplate(context.publish_topic, True)
        if self._template is not None:
            self._review(self._template.join(["x"] * len(self._template.paths)), context.warnings)

    def topic(self, item: Item) -> str:
        template = self._template
        if template is None or (item.provenance is not None and item.provenance.output):
            return item.topic if item.output_topic is None else item.output_topic
        if not template.paths:
            return template.text
        values = template.required_values(item)
        for index, path in enumerate(template.paths):
            if path.text != "topic":
                values[index] = uns.sanitise(values[index])
        if values[0].startswith("$") and not template.literals[0]:
            raise Unprocessable("a message may not choose a topic that starts with $")
        return template.join(values)

    def payload(self, item: Item, topic: str) -> bytes:
        """Raises `Unprocessable` if `item` may not be sent on `topic`."""
        if self._kind != STREAM:
            reserved = uns.reserved_class(topic, self._with_site)
            if reserved is not None:
                raise Unprocessable(f"the class {reserved} is reserved; publish to data, evt or app")
        fault = topic_fault(topic) if topic is not item.topic else ""
        if fault:
            raise Unprocessable(fault)
        if self._kind == LOCAL and item.encoding in (ENVELOPE, PROTOBUF):
            item = item.with_envelope({**item.envelope, "identity": self._identity})
        return payloads.encode(with_quality_shown(item))

    def _review(self, topic: str, warnings: list[str]) -> None:
        fault = topic_fault(topic)
        if fault:
            raise ValueError(fault)
        reserved = uns.reserved_class(topic, self._with_site)
        broken_rule = uns.grammar_fault(topic, self._with_site) if topic.startswith("ecv1/") else None
        if reserved is not None and self._kind != STREAM:
            warnings.append(f"publish.topic is of the reserved class {reserved}, so every publish will fail")
        elif broken_rule is not None:
            warnings.append(f"publish.topic breaks the Unified Namespace's grammar ({broken_rule})")
        if "{" in topic:
            warnings.append("publish.topic has a placeholder that is neither a variable nor a key path")


def topic_fault(topic: str) -> str:
    if "+" in topic or "#" in topic or "\0" in topic:
        return f"the topic {topic[:200]!r} has a wildcard or a null character"
    if not topic or len(topic.encode(errors="replace")) > _TOPIC_BYTES_MAX:
        return f"a topic has 1 to {_TOPIC_BYTES_MAX} bytes"
    return ""


def filter_fault(text: str) -> str:
    """What is wrong with a route's filter. It comes from the config, so no MQTT decoder has checked it."""
    if not text or "\0" in text or len(text.encode(errors="replace")) > _TOPIC_BYTES_MAX:
        return f"it must have 1 to {_TOPIC_BYTES_MAX} bytes, and no null character"
    return wildcard_fault(text)
