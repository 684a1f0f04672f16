"""Time zones, as a flag or a file's header names them."""

import re
import zoneinfo
from datetime import UTC, datetime, tzinfo

from headrace.cli.recordings.options import RecordingError

ZONE_HOURS = {
    "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9,
    "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "mez": 1, "mesz": 2,
}  # fmt: skip

_OFFSET = re.compile(
    r"(?:(?<![a-z])(?:utc|gmt) ?|(?<![^ (\[])(?=.\d\d:?\d\d(?![\d-])))"  # GMT-4, or a bare +01:00
    r"([-+−–]) ?(\d\d?)(?::?(\d\d))?(?!\d|[.,]\d)",
    re.IGNORECASE,
)
# In small letters, "west" and "wet" are ordinary words.
_ABBREVIATION = re.compile(r"(?<![A-Za-z])(?:[A-Z]{3,4}|(?i:utc|gmt|ces?t|[emp][sd]t))(?![A-Za-z])")
_PLACE = re.compile(r"[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+){1,2}")
# What may well be a zone, but is not one for certain: CST and IST each stand for several.
_DOUBTFUL = re.compile(
    r"\b(?!TEST|LAST|POST|HOST)(?:[A-Z]{1,2}[SD]T|[ECMP]T|[A-Z]KT|SGT|MSK|(?:UTC|GMT) ?[-+]\S+|"
    r"(?i:eastern|central|mountain|pacific))\b"
)
_ABOUT_THE_ZONE = re.compile(
    r"time ?zone|zeitzone|\btz\b|\btimes? (are |is )?in\b|\b(utc|gmt) ?[-+]\d", re.IGNORECASE
)


def find_zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    try:
        return datetime.strptime(name, "%z").tzinfo or UTC if name[:1] in "+-" else zoneinfo.ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise RecordingError(f"--timezone {name} is unknown; write it as Europe/Berlin or +01:00") from None


def announced_zone(headings: list[str], titles: list[str]) -> str | None:
    """The zone in the headings of the time columns, or else in a line above the data that is about it."""
    for text in (*headings, *filter(_ABOUT_THE_ZONE.search, titles)):
        for place in _PLACE.findall(text):
            if place in zoneinfo.available_timezones():
                return str(place)
        if (offset := _OFFSET.search(text)) and int(offset[2]) <= 14 and int(offset[3] or 0) < 60:
            return f"{'+' if offset[1] == '+' else '-'}{int(offset[2]):02}:{offset[3] or '00'}"
        words = map(str.lower, _ABBREVIATION.findall(text))
        known = {ZONE_HOURS[word] for word in words if word in ZONE_HOURS}
        doubtful = [found for found in _DOUBTFUL.findall(text) if found.lower() not in ZONE_HOURS]
        if doubtful or len(known) > 1:
            raise RecordingError(
                f"{text[:60]!r} names no zone for certain; pass one such as --timezone Europe/Berlin"
            )
        if known:
            return f"{known.pop():+03}:00"
    return None
