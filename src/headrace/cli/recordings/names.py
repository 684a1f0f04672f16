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


def find(names: list[str], wanted: str) -> str | None:
    """The name that is `wanted`, or else differs from it only in case."""
    wanted = tidy(wanted)
    if wanted in names:
        return wanted
    return next((name for name in names if name.casefold() == wanted.casefold()), None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]
