"""Methods of arrays."""

from collections.abc import Iterator
from functools import cmp_to_key
from typing import Any, Final

from headrace.routes.scripts.rhai.library.builtin import Builtin, Effect, invoke, start_of, taking, with_span
from headrace.routes.scripts.rhai.operators import index_of, is_in
from headrace.routes.scripts.rhai.values import (
    ELEMENT_BYTES,
    SCANNED_PER_STEP,
    Function,
    RhaiError,
    ScriptRun,
    equal,
)

Array = list[Any]


def _has(items: Array, index: int) -> bool:
    return -len(items) <= index < len(items)


def _set(run: ScriptRun, items: Array, index: int, item: Any) -> None:
    if _has(items, index):
        items[index] = item


def _append(run: ScriptRun, items: Array, more: Array) -> None:
    run.allocate(ELEMENT_BYTES * len(more))
    items.extend(more)


def _insert(run: ScriptRun, items: Array, index: int, item: Any) -> None:
    run.spend(len(items) // SCANNED_PER_STEP)
    items.insert(start_of(len(items), index), item)


def _remove(run: ScriptRun, items: Array, index: int) -> Any:
    if not _has(items, index):
        return None
    run.spend((len(items) - index % len(items)) // SCANNED_PER_STEP)
    return items.pop(index)


def _pad(run: ScriptRun, items: Array, length: int, item: Any) -> None:
    missing = max(length - len(items), 0)
    run.allocate(ELEMENT_BYTES * missing)
    items.extend([item] * missing)


def _results(items: Array, function: Function) -> Iterator[Any]:
    call = taking(function, 1)
    return (call(item, index) for index, item in enumerate(items))


def _matches(items: Array, test: Function) -> Iterator[int]:
    return (index for index, result in enumerate(_results(items, test)) if result is True)


def _parted(run: ScriptRun, items: Array, test: Function) -> tuple[Array, Array]:
    """Those that pass, and the others."""
    passed: Array = []
    others: Array = []
    for item, result in zip(items, _results(items, test), strict=True):
        (passed if result is True else others).append(item)
    return passed, others


def _cut(items: Array, part: slice) -> tuple[Array, Array]:
    return items[part], items[: part.start] + items[part.stop :]


def _reduce(run: ScriptRun, items: Array, function: Function, total: Any = None, step: int = 1) -> Any:
    call = taking(function, 2)
    for index in range(len(items))[::step]:
        total = call(total, items[index], index)
    return total


def _sorted(run: ScriptRun, items: Array, descending: bool = False) -> Array:
    run.spend(len(items) * 2)
    kinds = {type(item) for item in items}
    if len(kinds) > 1 or any(not issubclass(kind, int | float | str) for kind in kinds):
        raise RhaiError("without a closure, only numbers, strings or booleans of one type can be sorted")
    if str in kinds:
        run.spend(sum(map(len, items)) * len(items).bit_length() // SCANNED_PER_STEP)
    return sorted(items, reverse=descending)


def _sorted_by(run: ScriptRun, items: Array, compare: Function) -> Array:
    def rank(left: Any, right: Any) -> int:
        result = invoke(compare, left, right)
        if not isinstance(result, int):
            raise RhaiError("a closure that sorts must give an integer or a boolean")
        return (-1 if result else 1) if isinstance(result, bool) else result

    return sorted(items, key=cmp_to_key(rank))


def _dedup(run: ScriptRun, items: Array) -> tuple[Array, None]:
    run.spend(len(items))
    return [
        item for index, item in enumerate(items) if not index or not equal(run, items[index - 1], item)
    ], None


def _zip(run: ScriptRun, items: Array, others: Array, function: Function) -> Array:
    call = taking(function, 2)
    return [call(*pair, index) for index, pair in enumerate(zip(items, others, strict=False))]


_PEEKS, _EDITS, _REPLACES = Effect.PEEKS, Effect.EDITS, Effect.REPLACES

ARRAYS: Final = (
    Builtin("len", (list,), lambda run, a: len(a), _PEEKS),
    Builtin("is_empty", (list,), lambda run, a: not a, _PEEKS),
    Builtin("contains", (list, object), lambda run, a, item: is_in(run, item, a), _PEEKS),
    Builtin("index_of", (list, Function), lambda run, a, f: next(_matches(a, f), -1)),
    Builtin("index_of", (list, object), index_of),
    Builtin("index_of", (list, object, int), lambda run, a, x, i: index_of(run, a, x, start_of(len(a), i))),
    Builtin("get", (list, int), lambda run, a, i: run.share(a[i]) if _has(a, i) else None, _PEEKS),
    Builtin("set", (list, int, object), _set, _EDITS),
    Builtin("push", (list, object), lambda run, a, item: _append(run, a, [item]), _EDITS),
    Builtin("append", (list, list), _append, _EDITS),
    Builtin("insert", (list, int, object), _insert, _EDITS),
    Builtin("pad", (list, int, object), _pad, _EDITS),
    Builtin("pop", (list,), lambda run, a: _remove(run, a, -1), _EDITS),
    Builtin("shift", (list,), lambda run, a: _remove(run, a, 0), _EDITS),
    Builtin("remove", (list, int), _remove, _EDITS),
    Builtin("clear", (list,), lambda run, a: ([], None), _REPLACES),
    Builtin("truncate", (list, int), lambda run, a, n: (a[: max(n, 0)], None), _REPLACES),
    Builtin("chop", (list, int), lambda run, a, n: (a[-n:] if n > 0 else [], None), _REPLACES),
    Builtin("reverse", (list,), lambda run, a: (a[::-1], None), _REPLACES),
    Builtin("dedup", (list,), _dedup, _REPLACES),
    Builtin("sort", (list,), lambda run, a: (_sorted(run, a), None), _REPLACES),
    Builtin("sort_desc", (list,), lambda run, a: (_sorted(run, a, descending=True), None), _REPLACES),
    Builtin("sort", (list, Function), lambda run, a, f: (_sorted_by(run, a, f), None), _REPLACES),
    Builtin("order", (list,), _sorted),
    Builtin("order_desc", (list,), lambda run, a: _sorted(run, a, descending=True)),
    Builtin("order", (list, Function), _sorted_by),
    Builtin("retain", (list, Function), _parted, _REPLACES),
    Builtin("drain", (list, Function), lambda run, a, f: _parted(run, a, f)[::-1], _REPLACES),
    *with_span("retain", list, _cut, _REPLACES),
    *with_span("drain", list, lambda a, part: _cut(a, part)[::-1], _REPLACES),
    *with_span("extract", list, lambda a, part: a[part]),
    Builtin("map", (list, Function), lambda run, a, f: list(_results(a, f))),
    Builtin("filter", (list, Function), lambda run, a, f: [a[i] for i in _matches(a, f)]),
    Builtin("find", (list, Function), lambda run, a, f: next((a[i] for i in _matches(a, f)), None)),
    Builtin(
        "find_map",
        (list, Function),
        lambda run, a, f: next((r for r in _results(a, f) if r is not None), None),
    ),
    Builtin("some", (list, Function), lambda run, a, f: any(r is True for r in _results(a, f))),
    Builtin("all", (list, Function), lambda run, a, f: all(r is True for r in _results(a, f))),
    Builtin("reduce", (list, Function), _reduce),
    Builtin("reduce", (list, Function, object), _reduce),
    Builtin("reduce_rev", (list, Function), lambda run, a, f: _reduce(run, a, f, None, -1)),
    Builtin("reduce_rev", (list, Function, object), lambda run, a, f, x: _reduce(run, a, f, x, -1)),
    Builtin("zip", (list, list, Function), _zip),
)
