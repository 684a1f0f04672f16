"""Key paths such as `body.samples[].value`, compiled once.

A path starts at `body`, `identity`, `tags`, `header` or `topic`; any other is looked up in the body.
`name[]` spreads an array, `name[0]` picks from one, and `["a.b"]` spells any member's name.
"""

import re
from typing import Any, Final

from headrace.routes.items.item import Item

MISSING: Final = object()  # what a path finds when there is no match, as opposed to a null

_BODY: Final = 0
_ENVELOPE: Final = 1
_IDENTITY: Final = 2
_DEVICE: Final = 3
_TOPIC: Final = 4
_TOPIC_LEVELS: Final = 5

_STEP: Final = re.compile(r"""\.?\[(?:(-?\d{1,9})|"([^"]*)"|'([^']*)')?\]|\.([^.\[]+)""", re.ASCII)
_LENGTH_MAX: Final = 1024

Step = str | int | None  # a member, an index, or a spread


def parse_steps(text: str) -> list[Step]:
    if not text or len(text) > _LENGTH_MAX:
        raise ValueError(f"a key path has 1 to {_LENGTH_MAX} characters, such as body.signal.id")
    dotted, position = "." + text, 0
    steps: list[Step] = []
    while position < len(dotted):
        match = _STEP.match(dotted, position)
        if match is None:
            raise ValueError(
                f"{text!r} is not a key path (at character {max(position, 1)}); "
                'write names joined by dots, with [], [0] or ["a.b"] after any'
            )
        index, *names = match.groups()
        steps.append(int(index) if index else next((name for name in names if name is not None), None))
        position = match.end()
    return steps


class Path:
    def __init__(self, text: str) -> None:
        """Raises `ValueError`."""
        self.text = text
        steps = parse_steps(text)
        root = _BODY
        if steps[0] == "body":
            steps = steps[1:]
        elif steps == ["identity", "device"]:
            root, steps = _DEVICE, []
        elif steps[0] == "identity":
            root, steps = _IDENTITY, steps[1:]
        elif steps[0] == "topic":
            root, steps = _TOPIC_LEVELS if len(steps) > 1 else _TOPIC, steps[1:]
        elif steps[0] in ("header", "tags"):
            root = _ENVELOPE
        self._root = root
        self.steps = steps
        self.in_body = root == _BODY
        self.spreads = None in steps

    def first(self, item: Item) -> Any:
        """The first match, or `MISSING`."""
        value = self._start(item)
        if self.spreads:
            found = walk_all(value, self.steps)
            return found[0] if found else MISSING
        return walk(value, self.steps)

    def all(self, item: Item) -> list[Any]:
        value = self._start(item)
        if self.spreads:
            return walk_all(value, self.steps)
        value = walk(value, self.steps)
        return [] if value is MISSING else [value]

    def _start(self, item: Item) -> Any:
        root = self._root
        if root == _BODY:
            return item.body
        if root == _ENVELOPE:
            return item.envelope
        if root == _TOPIC:
            return item.topic
        if root == _TOPIC_LEVELS:
            return item.topic.split("/")
        found: Any = item.device() if root == _DEVICE else item.identity()
        return MISSING if found is None else found


def walk(value: Any, steps: list[Step]) -> Any:
    """Follow steps that do not spread."""
    for step in steps:
        value = _child(value, step)
    return value


def walk_all(start: Any, steps: list[Step]) -> list[Any]:
    values = [start]
    for step in steps:
        found: list[Any] = []
        for value in values:
            if step is not None:
                child = _child(value, step)
                if child is not MISSING:
                    found.append(child)
            elif isinstance(value, list):
                found.extend(value)
        values = found
    return values


def _child(value: Any, step: Step) -> Any:
    if isinstance(value, dict):
        return value.get(step, MISSING)
    if isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
        return value[step]
    return MISSING
