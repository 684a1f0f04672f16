"""The stages that change a body's shape: `project` and `split`."""

import re
from typing import Any, Final

from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.paths import MISSING, Path, Step, walk
from headrace.routes.items.provenance import Provenance
from headrace.routes.stage import StageContext

SPLIT_ELEMENTS_MAX: Final = 100_000

_NAMING_WORDS: Final = (
    "id|name|tag|key|sensor|signal|channel|metric|point|device|address|label|topic|path"
    "|serial|serial.?number|sn|mac|eui|imei|variable|parameter"
)
# As a whole name, or as the last word of one: `id`, `TagName`, `sensor_id`. SenML's is `n`.
_NAMING_MEMBER: Final = re.compile(rf"n$|(?:.*[_-]|.*[a-z](?=[A-Z]))?(?i:{_NAMING_WORDS})$")
_MEMBER_CHARS_MAX: Final = 64


class ProjectStage:
    def __init__(
        self,
        context: StageContext,
        keep: list[str] | None,
        constants: dict[str, Any],
        copies: dict[str, Path],
    ) -> None:
        self._context = context
        self._keep = None if keep is None else [path.partition(".")[0] for path in keep]
        self._constants = constants
        self._copies = copies

    def process(self, item: Item, out: list[Item]) -> None:
        body = item.body
        if not isinstance(body, dict):
            if self._keep is None and not self._copies:
                out.append(item)
                return
            body = {}
        shaped = body.copy() if self._keep is None else {key: body[key] for key in self._keep if key in body}
        for name, path in self._copies.items():
            value = path.all(item) if path.spreads else path.first(item)
            if value is not MISSING:
                shaped[name] = value
        shaped.update(self._constants)
        out.append(self._context.reshaped(item, item.with_body(shaped)))


def array_steps(text: str) -> list[Step]:
    path = Path(text.removesuffix("[]").removesuffix(".") or "body")
    if not path.in_body or path.spreads:
        raise ValueError(f"{text!r} must name one array in the body; split twice for arrays within arrays")
    return path.steps


class SplitStage:
    def __init__(self, context: StageContext, steps: list[Step], keep_body: bool) -> None:
        self._context = context
        self._steps = steps
        self._keep_body = keep_body

    def process(self, item: Item, out: list[Item]) -> None:
        elements = walk(item.body, self._steps)
        if not isinstance(elements, list):
            out.append(item)
            return
        if len(elements) > SPLIT_ELEMENTS_MAX:
            raise Unprocessable(f"the array has more than {SPLIT_ELEMENTS_MAX} elements")
        if not elements:
            self._context.dropped(item, "the array is empty")
        for index, element in enumerate(elements):
            part = item.with_body(self._around(item.body, [element]) if self._keep_body else element)
            part.number_as_part(index)
            if self._steps != ["samples"]:  # the elements of `samples` all belong to one signal
                _tell_from_siblings(part, element, index)
            out.append(part)

    def _around(self, body: Any, array: list[Any]) -> Any:
        """A copy of `body` with `array` at the end of the path."""
        value: Any = array
        for depth in range(len(self._steps) - 1, -1, -1):
            parent = walk(body, self._steps[:depth]).copy()
            parent[self._steps[depth]] = value
            value = parent
        return value


def _tell_from_siblings(part: Item, element: Any, index: int) -> None:
    """Identifies an element of a split array by its naming members, or else by its index."""
    provenance = Provenance() if part.provenance is None else part.provenance.copy()
    names = (
        sorted([name for name in element if is_naming_member(name, element[name])])
        if isinstance(element, dict)
        else []
    )
    label = ".".join([str(element[name]) for name in names]) if names else str(index)
    provenance.element = f"{provenance.element}.{label}" if provenance.element else label
    provenance.naming_members = names
    part.provenance = provenance


def is_naming_member(member: str, value: Any) -> bool:
    is_name = isinstance(value, (str, int)) and not isinstance(value, bool)
    return is_name and len(member) <= _MEMBER_CHARS_MAX and _NAMING_MEMBER.match(member) is not None
