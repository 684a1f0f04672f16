"""Text and JSON with a notice's fields in braces. A field's value is never read as anything but text."""

import string
from collections.abc import Collection, Mapping
from typing import Any, Final
from urllib.parse import quote

import msgspec

Fields = Mapping[str, Any]

_KEPT_IN_HEADERS: Final = string.punctuation.replace("%", "") + " "


class TextTemplate:
    def __init__(self, text: str, known: Collection[str]) -> None:
        """Raises `ValueError`, which does not quote `text`, since that may hold a secret."""
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError("a brace has no partner; write {{ or }} for a brace itself") from None
        for _, name, form, conversion in parsed:
            if name is not None and (name not in known or form or conversion):
                raise ValueError(f"braces must hold one of {', '.join(known)}; write {{{{ for a brace itself")
        self._pieces = [(literal, name) for literal, name, _, _ in parsed]

    def text(self, fields: Fields) -> str:
        return "".join(literal + (_as_text(fields[name]) if name else "") for literal, name in self._pieces)

    def line(self, fields: Fields) -> str:
        return one_line(self.text(fields))

    def header(self, fields: Fields) -> str:
        """What is not printable ASCII in a field is percent-encoded."""
        return "".join(
            literal + (quote(_as_text(fields[name]), _KEPT_IN_HEADERS) if name else "")
            for literal, name in self._pieces
        ).strip()

    def value(self, fields: Fields) -> Any:
        """A field that is the whole of the template keeps its JSON type."""
        if len(self._pieces) == 1 and not self._pieces[0][0] and (name := self._pieces[0][1]):
            return fields[name]
        return self.text(fields)


def compiled(document: Any, known: Collection[str]) -> Any:
    """JSON data with a template in place of each text. Raises `ValueError`."""
    if isinstance(document, dict):
        return {name: compiled(member, known) for name, member in document.items()}
    if isinstance(document, list):
        return [compiled(element, known) for element in document]
    return TextTemplate(document, known) if isinstance(document, str) else document


def filled(template: Any, fields: Fields) -> bytes:
    """What `compiled` gave, as JSON."""
    return msgspec.json.encode(template, enc_hook=lambda text: text.value(fields))


def one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
