"""A payload's metrics as plain data, with what their birth said of them filled in."""

import math
import struct
from collections.abc import Iterator
from typing import Any, Final, NamedTuple, TypedDict

from headrace.core.floats import shortest_float32
from headrace.core.reading import BAD, quality_of, quality_with_value
from headrace.routes.edgecommons.protobuf.reading import binary_marker
from headrace.routes.edgecommons.protobuf.schema import EnvelopeError
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.formats.protobuf_descriptors import ONEOF
from headrace.routes.items.item import Unprocessable

# Data types by number. A signed integer travels in an unsigned field, as its two's complement.
_FLOAT: Final = 9
_DATE_TIME: Final = 13
_SIGNED_BITS: Final = {1: 8, 2: 16, 3: 32, 4: 64, _DATE_TIME: 64}
_BOOLEAN_ARRAY: Final = 32
_STRING_ARRAY: Final = 33
# The other arrays are packed little-endian: the `struct` code and the data type of an element.
_ARRAYS: Final = {
    **{datatype: (code, 0) for datatype, code in enumerate("bhiqBHIQ", 22)},
    30: ("f", _FLOAT),
    31: ("d", 0),
    34: ("q", _DATE_TIME),
}
_CONTROLS: Final = ("Node Control/", "Device Control/")
_SESSION_NUMBER: Final = "bdSeq"


class Birth(TypedDict):
    """What a node or a device has announced. It is JSON data, so that it can be stored as it is."""

    aliases: dict[str, str]
    metrics: dict[str, list[Any]]  # the data type and the unit, by name


class SparkplugMetric(NamedTuple):
    name: str
    datatype: int
    unit: str | None
    value: Any
    quality: str
    quality_code: Any
    time_ms: int
    is_historical: bool = False
    is_transient: bool = False


class UnknownAlias(Unprocessable):
    pass


def aliases(metrics: Any, prefix: str = "") -> dict[str, str]:
    """A member's alias is also listed under its template, as instances may repeat their definition's."""
    names: dict[str, str] = {}
    for metric in metrics:
        if metric.HasField("template_value") and not metric.template_value.is_definition:
            names.update(aliases(metric.template_value.metrics, f"{prefix}{metric.name}/"))
    for metric in metrics:
        if metric.HasField("alias") and metric.name:
            names[str(metric.alias)] = names[f"{prefix}{metric.alias}"] = prefix + metric.name
    return names


def session_number(payload: Any) -> Any:
    """The `bdSeq` that ties a node's death to one of its births."""
    return next((_value(each, 0) for each in payload.metrics if each.name == _SESSION_NUMBER), None)


def readings(metrics: Any, birth: Birth, time_ms: int, prefix: str = "") -> Iterator[SparkplugMetric]:
    """A template's members come one by one, named `template/member`. Protobuf has bounded their depth."""
    for metric in metrics:
        known = birth["aliases"]
        name = (
            prefix + metric.name
            if metric.name
            else known.get(f"{prefix}{metric.alias}") or known.get(str(metric.alias))
        )
        if name is None or not (metric.name or metric.HasField("alias")):
            raise UnknownAlias(f"no birth has named the alias {metric.alias}")
        if metric.HasField("template_value"):
            template = metric.template_value
            if not template.is_definition:
                for member in readings(template.metrics, birth, metric.timestamp or time_ms, f"{name}/"):
                    yield member._replace(
                        is_historical=member.is_historical or metric.is_historical,
                        is_transient=member.is_transient or metric.is_transient,
                    )
        elif name != _SESSION_NUMBER and not name.startswith(_CONTROLS):
            yield _reading(metric, name, birth, time_ms)


def _reading(metric: Any, name: str, birth: Birth, time_ms: int) -> SparkplugMetric:
    datatype, unit = birth["metrics"].get(name, (0, None))
    datatype = metric.datatype or datatype
    listed = zip(metric.properties.keys, metric.properties.values, strict=False)
    properties = (
        {key: _value(each, each.type) for key, each in listed} if metric.HasField("properties") else {}
    )
    try:
        value = None if metric.is_null else _value(metric, datatype)
    except (struct.error, UnicodeDecodeError, EnvelopeError) as error:
        raise Unprocessable(f"the metric {name} does not hold data of type {datatype} ({error})") from None
    code = properties.get("Quality")
    quality = quality_with_value(value, quality_of(code)) or BAD
    unit = str(properties.get("engUnit") or "") or unit
    return SparkplugMetric(
        name,
        datatype,
        unit,
        value,
        quality,
        code,
        metric.timestamp or time_ms,
        metric.is_historical,
        metric.is_transient,
    )


def _value(holder: Any, datatype: int) -> Any:
    field = holder.WhichOneof(ONEOF)
    if field is None or field == "template_value":
        return None
    value = getattr(holder, field)
    if field == "bytes_value":
        return _unpacked(value, datatype)
    if field == "dataset_value":
        columns = list(zip(value.columns, value.types, strict=False))
        return [
            {name: _value(cell, kind) for (name, kind), cell in zip(columns, row.elements, strict=False)}
            for row in value.rows
        ]
    return _scalar(value, _FLOAT if field == "float_value" else datatype)


def _scalar(value: Any, datatype: int) -> Any:
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return shortest_float32(value) if datatype == _FLOAT else value
    if type(value) is int and datatype in _SIGNED_BITS:
        half = 1 << _SIGNED_BITS[datatype] - 1
        signed = (value + half) % (2 * half) - half
        return rfc3339(signed) if datatype == _DATE_TIME else signed
    return value


def _unpacked(data: bytes, datatype: int) -> Any:
    if datatype in _ARRAYS:
        code, element_type = _ARRAYS[datatype]
        return [_scalar(element, element_type) for (element,) in struct.iter_unpack(f"<{code}", data)]
    if datatype == _STRING_ARRAY:
        return data.decode().removesuffix("\0").split("\0") if data else []
    if datatype == _BOOLEAN_ARRAY:  # a count, and then the bits, the highest first
        (count,) = struct.unpack_from("<I", data)
        return [bit == "1" for byte in data[4:] for bit in f"{byte:08b}"][:count]
    return binary_marker(data)
