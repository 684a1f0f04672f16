"""The `filter` stage, without scripts. It keeps or drops whole messages, never single samples."""

import sys
from typing import Any, Final

from headrace.core.reading import parse_number
from headrace.routes.items.item import Item
from headrace.routes.items.paths import MISSING, Path
from headrace.routes.items.values import as_text, same_json
from headrace.routes.stage import StageContext

_NAMES: Final = ("eq", "ne", "gt", "ge", "lt", "le", "contains", "exists")
_SIGNS: Final = {"==": "eq", "=": "eq", "!=": "ne", ">": "gt", ">=": "ge", "<": "lt", "<=": "le"}
_EQ: Final = 0
_NE: Final = 1
_GT: Final = 2
_GE: Final = 3
_LT: Final = 4
_CONTAINS: Final = 6
_EXISTS: Final = 7
_EPSILON: Final = sys.float_info.epsilon


def operator_named(text: str) -> int:
    name = text.strip().lower()
    name = _SIGNS.get(name, name)
    if name not in _NAMES:
        raise ValueError(f"{text!r} is not an operator; write one of {', '.join(_NAMES)}")
    return _NAMES.index(name)


class QualityFilter:
    def __init__(self, context: StageContext, quality: str) -> None:
        self._context = context
        self._quality = quality
        self._reason = f"quality is not {quality}"

    def process(self, item: Item, out: list[Item]) -> None:
        found = False
        for sample in item.samples() or []:
            quality = sample.get("quality", MISSING) if isinstance(sample, dict) else MISSING
            if quality is not MISSING:
                if quality != self._quality:
                    self._context.dropped(item, self._reason, quality)
                    return
                found = True
        if found:
            out.append(item)
        else:
            self._context.dropped(item, "no sample has a quality")


class FieldFilter:
    def __init__(self, context: StageContext, path: Path, operator: str, value: Any) -> None:
        self._context = context
        self._path = path
        self._operator = operator_named(operator)
        self._value = value
        self._number: Any = parse_number(value)
        if _GT <= self._operator < _CONTAINS and self._number is None:
            context.route.warnings.append(f"its filter on {path.text} keeps nothing: `value` is not a number")
        self._absent = f"there is no {path.text}"
        self._failed = f"{path.text} fails {_NAMES[self._operator]} {as_text(value) or 'null'}"

    def process(self, item: Item, out: list[Item]) -> None:
        matches = self._path.all(item)
        for match in matches:
            if self._passes(match):
                out.append(item)
                return
        if matches:
            self._context.dropped(item, self._failed, matches[0] if len(matches) == 1 else matches)
        else:
            self._context.dropped(item, self._absent)

    def _passes(self, found: Any) -> bool:
        operator, wanted = self._operator, self._number
        if operator == _EXISTS:
            return True
        if operator == _CONTAINS:
            return isinstance(found, str) and isinstance(self._value, str) and self._value in found
        number: Any = None if wanted is None else parse_number(found)
        if operator in (_EQ, _NE):
            equal = same_json(found, self._value) if number is None else _same_number(number, wanted)
            return equal == (operator == _EQ)
        if number is None:
            return False
        if operator == _GT:
            return bool(number > wanted)
        if operator == _GE:
            return bool(number >= wanted)
        return bool(number < wanted if operator == _LT else number <= wanted)


def _same_number(left: Any, right: Any) -> bool:
    """Only small numbers can differ by less than the epsilon, so large integers are never rounded."""
    return bool(left == right or (-2 < left < 2 and -2 < right < 2 and abs(left - right) < _EPSILON))
