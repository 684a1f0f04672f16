"""What the name of a column says about its job."""

import re
import unicodedata

_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_TIME_WORDS = frozenset(
    ["time", "timestamp", "datetime", "date", "ts", "epoch", "unix", "unixtime", "elapsed", "zeit",
     "zeitstempel", "zeitpunkt", "uhrzeit", "datum", "fecha", "hora", "heure", "horodatage", "tijd"]
)  # fmt: skip
_WHOLE_TIME_NAMES = frozenset({"t", "when", "observed at", "created at", "recorded at", "received at"})
_ROW_NUMBERS = frozenset(
    {"", "unnamed", "n", "no", "nr", "row", "row number", "index", "line", "record", "id"}
)
_SIGNALS = frozenset({"signal", "signal id", "tag", "tag name", "tagname", "sensor", "metric", "variable"})
_QUANTITIES = _SIGNALS | {"entity", "field", "channel", "parameter", "point", "topic", "item", "series"}
_SOURCES = _QUANTITIES | {"device", "station", "host", "node", "meter", "machine", "asset"}
_VALUES = frozenset({"value", "val", "state", "reading", "wert", "messwert", "valeur", "valor", "waarde"})
_CLOCKS = frozenset(
    ["time", "clock", "hour", "hr", "zeit", "uhrzeit", "stunde", "hora", "heure", "tijd", "uur"]
)
_ZONES = frozenset({"timezone", "time zone", "tz", "utc offset", "gmt offset"})
_QUALITY = re.compile(r"((opc|data) )?(quality|qual|qualität|qualité|calidad)( (code|flag))?|status code")
_QUALITY_SUFFIX = re.compile(r"[ ._:/-]*[(\[]?quality[)\]]?$", re.IGNORECASE)


def tidy(name: str) -> str:
    """One spelling for names that look alike: composed accents, and single, ordinary spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


def time_rank(name: str) -> int:
    """2 for a name that says only "time", 1 for one that mentions it, else 0."""
    words = _words(name)
    if " ".join(words) in _WHOLE_TIME_NAMES or (words and _TIME_WORDS.issuperset(words)):
        return 2
    return 0 if _TIME_WORDS.isdisjoint(words) else 1


def names_row_numbers(name: str) -> bool:
    return " ".join(_words(name)) in _ROW_NUMBERS and not name.isdigit()


def names_signals(name: str) -> bool:
    return " ".join(_words(name)) in _SIGNALS


def names_quantities(name: str) -> bool:
    return _subject(name) in _QUANTITIES


def names_sources(name: str) -> bool:
    return _subject(name) in _SOURCES


def names_numbered_sources(name: str) -> bool:
    return _words(name)[-1:] in (["id"], ["no"], ["nr"]) or _subject(name) in ("channel", "station", "node")


def names_values(name: str) -> bool:
    return " ".join(_words(name)) in _VALUES and not any(map(str.isdigit, name))


def names_clock(name: str) -> bool:
    """Such as "Time (UTC)" or "Local time", but not "Run time"."""
    words = [
        word
        for word in _words(re.split(r"[(\[,]", name)[0])
        if word not in ("local", "utc", "gmt", "of", "day")
    ]
    return len(words) == 1 and words[0] in _CLOCKS


def names_zone(name: str) -> bool:
    return " ".join(_words(name)) in _ZONES


def names_quality(name: str) -> bool:
    return _QUALITY.fullmatch(" ".join(_words(name))) is not None


def names_status(name: str) -> bool:
    return _words(name)[:1] == ["status"]


def without_quality(name: str) -> str:
    """ "flow" for "flow quality", and nothing for a name that does not end so."""
    stem, count = _QUALITY_SUFFIX.subn("", name)
    return stem if count else ""


def find(names: list[str], wanted: str) -> str | None:
    """The name that is `wanted`, or else differs from it only in case."""
    wanted = tidy(wanted)
    if wanted in names:
        return wanted
    return next((name for name in names if name.casefold() == wanted.casefold()), None)


def _subject(name: str) -> str:
    return " ".join(word for word in _words(name) if word not in ("id", "name"))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]
