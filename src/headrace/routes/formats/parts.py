"""The messages that a decoder makes of one payload, and the devices that it names in them."""

from functools import lru_cache
from typing import Any, Final

from headrace.routes.items.item import ENVELOPE, RAW, Item, Unprocessable
from headrace.routes.items.provenance import Provenance
from headrace.twins.model.times import format_instant
from headrace.twins.write.checks import TIME_MAX_US, TIME_MIN_US

PARTS_MAX: Final = 100_000
NAME_CHARS_MAX: Final = 2048


def check_count(count: int) -> None:
    if count > PARTS_MAX:
        raise Unprocessable(f"the payload has more than {PARTS_MAX} records")


def with_parts(topic: str, received_ms: int, payload: bytes, parts: list[Item]) -> Item:
    whole = Item(topic, received_ms, RAW, {"body": None}, None, payload)
    whole.parts = parts
    return whole


def identity_under(topic: str, names: list[str]) -> dict[str, Any]:
    """A device's name starts with its topic, so a payload cannot speak for another publisher's device."""
    return {"device": ":".join([device_prefix(topic), *names])}


def device_prefix(topic: str) -> str:
    return escaped(topic).replace("/", ":")


def escaped(name: str) -> str:
    """Escapes one segment of a device's name, so that no two devices get the same name."""
    return name.replace("\\", "\\\\").replace(":", "\\:")


@lru_cache(maxsize=1024)
def time_text(time_us: int) -> str:
    if not TIME_MIN_US <= time_us <= TIME_MAX_US:
        raise Unprocessable("a time is outside the years 1 to 9999")
    return format_instant(time_us)


def taken_at(time_us: int) -> Provenance:
    provenance = Provenance()
    provenance.time_us = time_us
    return provenance


def signal_update(
    topic: str, received_ms: int, envelope: dict[str, Any], signal: dict[str, Any], sample: dict[str, Any]
) -> Item:
    """`envelope` has the `identity` and `tags`, if there are any."""
    body = {"signal": signal, "samples": [sample]}
    header = {"name": "SouthboundSignalUpdate", **envelope.get("header", {})}
    return Item(topic, received_ms, ENVELOPE, {**envelope, "header": header, "body": body})
