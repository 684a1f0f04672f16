"""Text made from each message: the keys that state is kept under, and templates."""

import re
from typing import Final

from headrace.routes.items.controllers import Controllers, series_of
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.paths import Path
from headrace.routes.items.values import as_text

KEY_LENGTH_MAX: Final = 4096

_PLACEHOLDER: Final = re.compile(r"\{([^{}]*)\}")
_ROOTED_PLACEHOLDER: Final = re.compile(r"\{((?:body|identity|tags|header|topic)(?:[.\[][^{}]*)?)\}")


class KeyTemplate:
    """Text with key paths in braces, such as `urn:ngsi-ld:Pump:{topic[1]}`."""

    def __init__(self, text: str, lenient: bool = False) -> None:
        """If `lenient`, braces are text unless a path's root follows. Raises `ValueError`."""
        pieces = (_ROOTED_PLACEHOLDER if lenient else _PLACEHOLDER).split(text)
        self.text = text
        self.literals: list[str] = pieces[0::2]
        self.paths = [Path(piece) for piece in pieces[1::2]]
        if not lenient and any("{" in literal or "}" in literal for literal in self.literals):
            raise ValueError(f"{text!r} has a brace without its partner")

    def values(self, item: Item) -> list[str]:
        """The text of each placeholder, which is "" where the message lacks it."""
        return [as_text(path.first(item)) for path in self.paths]

    def required_values(self, item: Item) -> list[str]:
        values = self.values(item)
        if "" in values:
            raise Unprocessable(f"the message has no {self.paths[values.index('')].text}, for {self.text}")
        return values

    def join(self, values: list[str]) -> str:
        text = self.literals[0]
        for index in range(len(values)):
            text += values[index] + self.literals[index + 1]
        return text


class Key:
    """A key path, a template, or by default the series: the device (else the topic) and the signal."""

    def __init__(self, text: str | None, controllers: Controllers | None = None) -> None:
        """With `controllers`, the default key tells them apart too. Raises `ValueError`."""
        self._controllers = controllers
        self.text = text
        self._template = KeyTemplate(text) if text is not None and "{" in text else None
        self._path = Path(text) if text is not None and self._template is None else None
        paths = [] if self._path is None else [self._path]
        self.paths: list[Path] = paths if self._template is None else self._template.paths

    def of(self, item: Item) -> str:
        if self._path is not None:
            key = as_text(self._path.first(item))
        elif self._template is not None:
            key = self._template.join(self._template.values(item))
        else:
            key = item.series or series_of(item)
            if item.provenance is not None and item.provenance.element and item.signal_id() is None:
                key = f"{key}#{item.provenance.element}"
            controller = "" if self._controllers is None else self._controllers.other(item)
            if controller:
                key = f"{key}#{controller}"
        if len(key) > KEY_LENGTH_MAX:
            raise Unprocessable(f"the key is longer than {KEY_LENGTH_MAX} characters")
        return key

    def is_whole(self, item: Item) -> bool:
        """Whether the message has everything that the key is made of."""
        if self._path is not None:
            return as_text(self._path.first(item)) != ""
        return self._template is None or "" not in self._template.values(item)
