"""SenML (RFC 8428), in JSON or CBOR. Each record becomes a signal update."""

import re
from typing import Any, Final

from headrace.core.reading import parse_number
from headrace.routes.formats import cbor, loose_json
from headrace.routes.formats.parts import (
    NAME_CHARS_MAX,
    check_count,
    identity_under,
    signal_update,
    time_text,
    with_parts,
)
from headrace.routes.items.item import Item, Unprocessable

_CBOR_ARRAYS: Final = range(0x80, 0xA0)
_CBOR_LABELS: Final = {
    "-1": "bver",
    "-2": "bn",
    "-3": "bt",
    "-4": "bu",
    "-5": "bv",
    "-6": "bs",
    "0": "n",
    "1": "u",
    "2": "v",
    "3": "vs",
    "4": "vb",
    "5": "s",
    "6": "t",
    "7": "ut",
    "8": "vd",
}
_NUMBER: Final = (int, float)
_TYPES: Final[dict[str, tuple[type, ...]]] = {
    **dict.fromkeys(["bn", "bu", "n", "u", "vs", "vd", "vlo"], (str,)),
    **dict.fromkeys(["bt", "bv", "bs", "t"], _NUMBER),
    **dict.fromkeys(["v", "s"], (*_NUMBER, type(None))),  # null is what NaN has become
    "bver": (int,),
    "vb": (bool,),
}
_BASES: Final = ("bn", "bt", "bu", "bv", "bs")
_VALUES: Final = ("v", "vs", "vb", "vd", "vlo")  # the last is LwM2M's link to an object
_WITH_SECONDARY_UNITS: Final = 26  # RFC 9100
_ABSOLUTE_FROM_S: Final = 2**28  # 4.5.3
_DEVICE_ALONE: Final = re.compile(r"urn:dev:[^:/]+:[^:/]+")
_DEVICE_AND_SIGNAL: Final = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)
# UN/CEFACT's codes, which `unitCode` expects. Any other unit keeps its SenML name.
_UNIT_CODES: Final = {
    "m": "MTR",
    "kg": "KGM",
    "g": "GRM",
    "s": "SEC",
    "A": "AMP",
    "K": "KEL",
    "Hz": "HTZ",
    "N": "NEW",
    "Pa": "PAL",
    "J": "JOU",
    "W": "WTT",
    "V": "VLT",
    "Ohm": "OHM",
    "Cel": "CEL",
    "lx": "LUX",
    "m2": "MTK",
    "m3": "MTQ",
    "l": "LTR",
    "m/s": "MTS",
    "m/s2": "MSK",
    "m3/s": "MQS",
    "%RH": "P1",
    "%EL": "P1",
    "kW": "KWT",
    "Wh": "WHR",
    "kWh": "KWH",
    "hPa": "A97",
    "ppm": "59",
    "km/h": "KMH",
}


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Raises `Unprocessable`."""
    is_cbor = bool(payload) and payload[0] in _CBOR_ARRAYS
    pack = cbor.document_of(payload) if is_cbor else loose_json.decode(topic, received_ms, payload).body
    if not isinstance(pack, list):
        raise Unprocessable("a SenML pack is an array of records")
    check_count(len(pack))
    bases: dict[str, Any] = {}
    parts: list[Item] = []
    for number, given in enumerate(pack, 1):
        try:
            record = _checked(given, is_cbor)
            bases.update({label: record[label] for label in _BASES if label in record})
            parts += _updates(topic, received_ms, record, bases)
        except (Unprocessable, OverflowError) as error:
            raise Unprocessable(f"SenML record {number}: {error}") from None
    return with_parts(topic, received_ms, payload, parts)


def _checked(given: Any, is_cbor: bool) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise Unprocessable("it is not an object")
    record: dict[str, Any] = given
    labelled = {_CBOR_LABELS.get(key, key): value for key, value in record.items()} if is_cbor else record
    for label, value in labelled.items():
        if label.endswith("_"):  # 4.4
            raise Unprocessable(f"its field {label[:60]!r} must be understood, and is not")
        if label in _TYPES and type(value) not in _TYPES[label]:
            raise Unprocessable(f"its field {label} has the wrong type")
    version = labelled.get("bver", 10)
    if version > 10 and version != _WITH_SECONDARY_UNITS:
        raise Unprocessable(f"its version is {version}, and only 10 is known")
    return labelled


def _updates(topic: str, received_ms: int, record: dict[str, Any], bases: dict[str, Any]) -> list[Item]:
    labels = [label for label in _VALUES if label in record]
    if len(labels) > 1:
        raise Unprocessable(f"it has more than one value: {', '.join(labels)}")
    values: dict[str, Any] = {}  # by the suffix of the signal's name
    if labels:
        values[""] = _plus(record["v"], bases.get("bv")) if "v" in record else record[labels[0]]
    if "s" in record:
        values["_sum"] = _plus(record["s"], bases.get("bs"))
    if not values:
        if "n" in record:
            raise Unprocessable("it has a name, and neither a value nor a sum")
        return []  # it only sets bases
    name, unit = bases.get("bn", "") + record.get("n", ""), record.get("u", bases.get("bu", ""))
    if not 0 < len(name) <= NAME_CHARS_MAX or len(unit) > NAME_CHARS_MAX:
        raise Unprocessable(f"a name has 1 to {NAME_CHARS_MAX} characters, and a unit no more")
    device, signal = _device_and_signal(name)
    envelope: dict[str, Any] = {"tags": {"name": name}}
    if device:
        envelope["identity"] = identity_under(topic, [device])
    seconds = bases.get("bt", 0) + record.get("t", 0)
    time = time_text(round(seconds * 1_000_000) + (received_ms * 1000 if seconds < _ABSOLUTE_FROM_S else 0))
    updates = []
    for suffix, value in values.items():
        named = {"id": (signal or unit or "value") + suffix}
        if unit and not suffix:  # a sum's unit is the value's times seconds
            named["unit"] = _UNIT_CODES.get(unit, unit)
        updates.append(signal_update(topic, received_ms, envelope, named, {"value": value, "sourceTs": time}))
    return updates


def _plus(value: int | float | None, base: int | float | None) -> int | float | None:
    return value if value is None or base is None else parse_number(value + base)


def _device_and_signal(name: str) -> tuple[str, str]:
    """Splits the whole name, since a sender may divide it anywhere between `bn` and `n`."""
    if _DEVICE_ALONE.fullmatch(name):
        return name, ""
    match = _DEVICE_AND_SIGNAL.fullmatch(name)
    assert match is not None
    return (match[1] or "").lstrip("/"), match[2]
