"""The stages that change a body's shape: `project` and `split`."""

from typing import Any, Final

from headrace.routes.item import Item, Unprocessable
from headrace.routes.paths import MISSING, Path, Step, walk
from headrace.routes.stage import StageContext

SPLIT_ELEMENTS_MAX: Final = 100_000


class Projection:
    def __init__(self, keep: list[str] | None, constants: dict[str, Any], copies: dict[str, Path]) -> None:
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
        out.append(item.with_body(shaped))


def array_steps(text: str) -> list[Step]:
    path = Path(text.removesuffix("[]").removesuffix(".") or "body")
    if not path.in_body or path.spreads:
        raise ValueError(f"{text!r} must name one array in the body; split twice for arrays within arrays")
    return path.steps


class Split:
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
        header = item.envelope.get("header")
        for index, element in enumerate(elements):
            part = item.with_body(self._around(item.body, [element]) if self._keep_body else element)
            if isinstance(header, dict) and isinstance(header.get("uuid"), str):
                # Each part has an id of its own, the same after a resend, so that `dedupe` still works.
                part.envelope["header"] = {**header, "uuid": f"{header['uuid']}-{index}"}
            out.append(part)

    def _around(self, body: Any, array: list[Any]) -> Any:
        """A copy of `body` with `array` at the end of the path."""
        value: Any = array
        for depth in range(len(self._steps) - 1, -1, -1):
            parent = walk(body, self._steps[:depth]).copy()
            parent[self._steps[depth]] = value
            value = parent
        return value
