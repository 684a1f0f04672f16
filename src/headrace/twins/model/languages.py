"""The language filter (4.15), which is written like HTTP's Accept-Language."""

import re
from typing import Final

from headrace.twins.model.errors import BadRequestData, quoted

_RANGE: Final = re.compile(
    r"\s*(\*|@none|[A-Za-z]{1,8}(?:-[A-Za-z0-9]{1,8})*)\s*(?:;\s*q=([01](?:\.\d*)?))?\s*"
)
_RANGES_MAX: Final = 32


def parse_languages(text: str) -> list[str]:
    """The ranges in lower case, the most wanted first."""
    weighted = []
    for part in text.split(",", _RANGES_MAX - 1):
        match = _RANGE.fullmatch(part)
        if match is None:
            raise BadRequestData(
                f"lang: {quoted(text)} is not a list of language tags, such as fr-CH,fr;q=0.9"
            )
        weighted.append((float(match[2] or 1), match[1].lower()))
    return [wanted for weight, wanted in sorted(weighted, key=lambda pair: -pair[0]) if weight > 0]


def choose_language(tags: list[str], ranges: list[str]) -> str:
    """The best of `tags`. Where none fits, the default language, or else the first."""
    spelled = {tag.lower(): tag for tag in tags}
    for wanted in ranges:
        while wanted:
            if wanted in spelled:
                return spelled[wanted]
            for lower, tag in spelled.items():
                if lower.startswith(wanted + "-"):
                    return tag
            wanted = wanted.rpartition("-")[0]
    return spelled.get("@none", tags[0])
