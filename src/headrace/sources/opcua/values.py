"""OPC UA's values as JSON, and set-points as OPC UA's."""

import base64
import dataclasses
import struct
from datetime import UTC, datetime, timedelta
from typing import Any, Final
from uuid import UUID

from asyncua import ua

from headrace.core.floats import shortest_float32

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_NUMBER_CODES: Final = {
    "SByte": "b",
    "Byte": "B",
    "Int16": "h",
    "UInt16": "H",
    "Int32": "i",
    "UInt32": "I",
    "Int64": "q",
    "UInt64": "Q",
    "Float": "f",
    "Double": "d",
}


def as_json(variant: ua.Variant | None) -> object:
    """Raises `ValueError` for a structure of the server's own."""
    return None if variant is None else _plain(variant.Value, variant.VariantType == ua.VariantType.Float)


def as_variant(value: object, kind: ua.VariantType) -> ua.Variant:
    """Raises `ValueError` unless a variable of this type holds the value as it is."""
    if kind.name in _NUMBER_CODES:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError("it takes a number")
        is_float = kind in (ua.VariantType.Float, ua.VariantType.Double)
        if not is_float and value != int(value):
            raise ValueError("it takes a whole number")
        try:
            number = float(value) if is_float else int(value)
            struct.pack("<" + _NUMBER_CODES[kind.name], number)
        except (struct.error, OverflowError):
            raise ValueError(f"{value} is beyond what its {kind.name} can hold") from None
        return ua.Variant(number, kind)
    if kind not in (ua.VariantType.Boolean, ua.VariantType.String):
        raise ValueError(f"it holds a {kind.name}, and only numbers, booleans and text can be written")
    if not isinstance(value, bool if kind == ua.VariantType.Boolean else str):
        raise ValueError("it takes true or false" if kind == ua.VariantType.Boolean else "it takes text")
    return ua.Variant(value, kind)


def microseconds(moment: object) -> int | None:
    """None for no time, which servers also spell as the year 1601."""
    return (moment - _EPOCH) // _MICROSECOND if isinstance(moment, datetime) and moment.year > 1601 else None


def moment_of(time_us: int) -> datetime:
    return _EPOCH + time_us * _MICROSECOND


def _plain(value: Any, is_float32: bool = False) -> object:
    if isinstance(value, float):
        return shortest_float32(value) if is_float32 else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str | UUID):
        return str(value)
    if isinstance(value, list):
        return [_plain(element, is_float32) for element in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, ua.Variant):
        return as_json(value)
    if isinstance(value, ua.LocalizedText):
        return value.Text
    if isinstance(value, ua.NodeId | ua.QualifiedName):
        return value.to_string()
    if isinstance(value, ua.StatusCode):
        return value.name
    if isinstance(value, ua.ExtensionObject) or not dataclasses.is_dataclass(value):
        raise ValueError("it is a structure of the server's own; read its members instead")
    return {
        field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value) if field.init
    }
