"""The `sparkplugCommand` stage: an object of metric names and values becomes an NCMD or DCMD payload."""

from collections.abc import Mapping
from typing import Any, Final, Literal, get_args

from headrace.routes.items.item import RAW, Item, Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import Path
from headrace.routes.items.values import as_text
from headrace.routes.sparkplug.addresses import Address, Addresses
from headrace.routes.sparkplug.payload import command
from headrace.routes.stage import StageContext
from headrace.routes.targets.addressing import LOCAL, TargetAddressing

# In the order of their numbers, from 1.
DataType = Literal[
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Float",
    "Double",
    "Boolean",
    "String",
]

_NUMBERS: Final = {name: number for number, name in enumerate(get_args(DataType), 1)}
_NAMES: Final = {number: name for name, number in _NUMBERS.items()}
_INFERRED: Final = {bool: "Boolean", int: "Int64", float: "Double", str: "String"}
_FLOAT_MAX: Final = {"Float": 3.4028234e38, "Double": 1.7976931348623157e308}


class CommandStage:
    def __init__(self, context: StageContext, metrics: Path, types: Mapping[str, str]) -> None:
        self.addresses = Addresses(context)
        self._context = context
        self._addressing = TargetAddressing(context.route, LOCAL, Key(None))
        self._metrics = metrics
        self._types = types

    def process(self, item: Item, out: list[Item]) -> None:
        values = self._metrics.first(item)
        if not isinstance(values, dict) or not values:
            raise Unprocessable(f"{self._metrics.text} must be an object of metric names and values")
        known = self.addresses.of(self._addressing.topic(item))
        metrics: list[dict[str, Any]] = []
        for name, value in values.items():
            address = known.get(name) or [[name, None, 0, ""]]
            _add(metrics, address, self._value(name, value, address[-1][2]))
        encoded = item.with_envelope(item.envelope)  # which a topic template may still read
        encoded.encoding = RAW
        encoded.payload = command(metrics, self._context.route.clock.now_ms())
        out.append(self._context.reshaped(item, encoded))

    def _value(self, name: str, value: Any, born_as: int) -> dict[str, Any]:
        datatype = self._types.get(name) or _NAMES.get(born_as) or _INFERRED.get(type(value))
        field = None if datatype is None else _field(datatype, value)
        if datatype is None or field is None:
            wanted = datatype or "a number, a boolean or text"
            raise Unprocessable(f"the metric {name} takes {wanted}, not {as_text(value)[:60] or 'null'}")
        return {"datatype": _NUMBERS[datatype], **field}


def _add(metrics: list[dict[str, Any]], address: Address, value: dict[str, Any]) -> None:
    """A template's member goes inside an instance of it."""
    for name, alias, datatype, template_ref in address[:-1]:
        label = _label(name, alias)
        instance = next((one for one in metrics if label.items() <= one.items()), None)
        if instance is None:
            template = {"template_ref": template_ref, "is_definition": False, "metrics": []}
            metrics.append(instance := {**label, "datatype": datatype, "template_value": template})
        metrics = instance["template_value"]["metrics"]
    metrics.append(_label(address[-1][0], address[-1][1]) | value)


def _label(name: str, alias: int | None) -> dict[str, Any]:
    return {"name": name} if alias is None else {"alias": alias}  # tck-id-payloads-alias-data-cmd-requirement


def _field(datatype: str, value: Any) -> dict[str, Any] | None:
    """None if the type cannot hold the value. A write to a machine is never rounded or wrapped."""
    if datatype in ("Boolean", "String"):
        return {f"{datatype.lower()}_value": value} if _INFERRED.get(type(value)) == datatype else None
    if type(value) not in (int, float):
        return None
    if datatype in _FLOAT_MAX:
        return {f"{datatype.lower()}_value": float(value)} if abs(value) <= _FLOAT_MAX[datatype] else None
    bits = int(datatype.rpartition("t")[2])
    lowest = 0 if datatype.startswith("U") else -(1 << bits - 1)
    if value % 1 or not lowest <= value < lowest + (1 << bits):
        return None
    return {"long_value" if bits == 64 else "int_value": int(value) % (1 << bits)}
