"""The names, aliases and types from each node's and device's last birth, which its commands must use."""

from typing import Any, Final

from headrace.routes.items.item import Unprocessable
from headrace.routes.persistence.state import KeyedState
from headrace.routes.sparkplug.payload import parse
from headrace.routes.stage import StageContext

BIRTH_FILTERS: Final = ["spBv1.0/+/NBIRTH/+", "spBv1.0/+/DBIRTH/+/+"]

# It always goes by name: tck-id-operational-behavior-data-commands-rebirth-name-aliases.
_REBIRTH: Final = "Node Control/Rebirth"

# From the outermost template to the metric itself: each one's name, alias, data type and template.
Address = list[list[Any]]


class Addresses:
    def __init__(self, context: StageContext) -> None:
        self._births: KeyedState[dict[str, Address]] = context.state(idle_min_ms=None)

    def learn(self, topic: str, payload: bytes) -> bool:
        """Returns whether it was a birth.

        A malformed one is ignored here; the route that decodes births reports it.
        """
        levels = topic.split("/")
        if levels[0] != "spBv1.0" or (len(levels), levels[2:3]) not in ((4, ["NBIRTH"]), (5, ["DBIRTH"])):
            return False
        try:
            self._births.put(_source(topic), _addresses(parse(payload).metrics, "", []))
        except Unprocessable:
            self._births.remove(_source(topic))
        return True

    def of(self, topic: str) -> dict[str, Address]:
        """By name, for the node or device that a command on `topic` goes to."""
        return self._births.get(_source(topic)) or {}


def _source(topic: str) -> str:
    levels = topic.split("/")
    return "/".join(levels[1:2] + levels[3:])


def _addresses(metrics: Any, prefix: str, outer: Address) -> dict[str, Address]:
    addresses: dict[str, Address] = {}
    for metric in metrics:
        alias = metric.alias if metric.HasField("alias") and metric.name != _REBIRTH else None
        template = metric.template_value
        address = [*outer, [metric.name, alias, metric.datatype, template.template_ref]]
        if not metric.HasField("template_value"):
            addresses[prefix + metric.name] = address
        elif not template.is_definition:
            addresses |= _addresses(template.metrics, f"{prefix}{metric.name}/", address)
    return addresses
