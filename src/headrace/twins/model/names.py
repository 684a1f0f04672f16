"""What may be an id (a URI, 4.5.1), a type or attribute name (4.6.2) and a scope (4.18)."""

import re
from functools import lru_cache
from typing import Final

from headrace.twins.model.entity import NULL, as_list
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.context import Context

URI_LENGTH_MAX: Final = 2048

# RFC 3986 has no `_` in a scheme, but published data models do.
_URI: Final = re.compile(r"""[A-Za-z][A-Za-z0-9+._-]*:[^\x00-\x20\x7f<>"{}|\\^`]+""")
# Letters and marks that draw nothing, so that two ids would look the same.
_INVISIBLE: Final = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)
# Clause 4.6.2 has no `-` or `.`, but names such as `pm2.5` are in wide use, and it only says "should".
_NAME: Final = re.compile(r"[^\W\d_][\w.-]{0,255}")
_SCOPE: Final = re.compile(r"/?[^\W\d_]\w*(?:/[^\W\d_]\w*)*")


def is_uri(text: object) -> bool:
    if not isinstance(text, str) or len(text) > URI_LENGTH_MAX or _URI.fullmatch(text) is None:
        return False
    return text.isascii() or (text.isprintable() and _INVISIBLE.search(text) is None)


def checked_uri(text: object, member: str) -> str:
    if not isinstance(text, str) or not is_uri(text):
        raise BadRequestData(
            f"{member}: {quoted(text)} is not a URI of at most {URI_LENGTH_MAX} characters, "
            "such as urn:ngsi-ld:Pump:1"
        )
    if text == NULL:
        raise BadRequestData(f"{member} cannot be {NULL}")
    return text


def expand_name(name: object, context: Context, member: str) -> str:
    """The IRI of a type or attribute name."""
    if isinstance(name, str) and (name in context.terms or (len(name) <= URI_LENGTH_MAX and _is_name(name))):
        return context.expand(name)
    raise BadRequestData(
        f"{member}: {quoted(name)} is not a valid name; write a URI, or a letter then letters, digits, _"
    )


def checked_scopes(scope: object) -> list[str]:
    scopes = as_list(scope)
    if not scopes:
        raise BadRequestData("scope cannot be an empty array")
    for item in scopes:
        if not isinstance(item, str) or _SCOPE.fullmatch(item) is None:
            raise BadRequestData(
                f"scope: {quoted(item)} is not a scope; write levels such as /Madrid/Gardens, "
                "each a letter and then letters, digits or _"
            )
    return list(dict.fromkeys(scopes))


@lru_cache(maxsize=2048)
def _is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None or (is_uri(name) and name != NULL)
