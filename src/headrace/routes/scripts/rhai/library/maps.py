"""Methods of maps, which Rhai keeps in the order of their keys."""

from typing import Any, Final

from headrace.routes.scripts.rhai.library.builtin import Builtin, Effect
from headrace.routes.scripts.rhai.values import ScriptRun, shown

Map = dict[str, Any]


def _keys(run: ScriptRun, entries: Map) -> list[str]:
    run.spend(len(entries))
    return sorted(entries)


def _mixin(run: ScriptRun, entries: Map, more: Map) -> None:
    entries.update(run.made(more))


MAPS: Final = (
    Builtin("len", (dict,), lambda run, m: len(m), Effect.PEEKS),
    Builtin("is_empty", (dict,), lambda run, m: not m, Effect.PEEKS),
    Builtin("contains", (dict, str), lambda run, m, key: key in m, Effect.PEEKS),
    Builtin("get", (dict, str), lambda run, m, key: run.share(m.get(key)), Effect.PEEKS),
    Builtin("keys", (dict,), _keys),
    Builtin("values", (dict,), lambda run, m: [m[key] for key in _keys(run, m)]),
    Builtin("to_json", (dict,), lambda run, m: shown(run, m, as_json=True), Effect.PEEKS),
    Builtin("set", (dict, str, object), lambda run, m, key, x: _mixin(run, m, {str(key): x}), Effect.EDITS),
    Builtin("remove", (dict, str), lambda run, m, key: m.pop(key, None), Effect.EDITS),
    Builtin("mixin", (dict, dict), _mixin, Effect.EDITS),
    Builtin("clear", (dict,), lambda run, m: ({}, None), Effect.REPLACES),
    Builtin("fill_with", (dict, dict), lambda run, m, more: (more | m, None), Effect.REPLACES),
)
