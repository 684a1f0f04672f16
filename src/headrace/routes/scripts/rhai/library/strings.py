"""Methods of strings. In Rhai, `trim`, `replace` and their like change the variable and give `()`."""

from collections.abc import Callable
from typing import Any, Final

from headrace.routes.scripts.rhai.library.builtin import Builtin, Effect, start_of, with_span
from headrace.routes.scripts.rhai.operators import BINARY
from headrace.routes.scripts.rhai.values import Char, ScriptRun

_PIECE_BYTES: Final = 64


def _changing(name: str, types: tuple[Any, ...], change: Callable[..., str]) -> Builtin:
    return Builtin(name, (str, *types), lambda *arguments: (change(*arguments), None), Effect.REPLACES)


def _recased(text: str, recased: str) -> str:
    if isinstance(text, Char):
        return Char(recased) if len(recased) == 1 else text
    return recased


def _replace(run: ScriptRun, text: str, old: str, new: str) -> str:
    run.allocate(text.count(old) * len(new))
    return text.replace(old, new) if text else text


def _pad(run: ScriptRun, text: str, length: int, filler: str) -> str:
    missing = max(length - len(text), 0)
    run.allocate(missing)
    return text + (filler * (missing // len(filler) + 1))[:missing] if filler else text


def _chars(run: ScriptRun, text: str) -> list[Char]:
    run.allocate(_PIECE_BYTES * len(text))
    return [Char(character) for character in text]


def _split(run: ScriptRun, text: str, separator: str, pieces: int | None = None) -> list[str]:
    run.allocate(len(text) + _PIECE_BYTES * text.count(separator))
    if not separator:
        return ["", *text, ""]
    return text.split(separator, -1 if pieces is None else max(pieces, 1) - 1)


def _split_from_the_end(run: ScriptRun, text: str, separator: str, pieces: int | None = None) -> list[str]:
    return [piece[::-1] for piece in _split(run, text[::-1], separator[::-1], pieces)]


def _split_at(run: ScriptRun, text: str, index: int) -> list[str]:
    start = start_of(len(text), index)
    return [run.made(text[:start]), run.made(text[start:])]


def _words(run: ScriptRun, text: str) -> list[str]:
    run.allocate(_PIECE_BYTES * len(text) // 2)
    return text.split()


def _get(run: ScriptRun, text: str, index: int) -> Char | None:
    return Char(text[index]) if -len(text) <= index < len(text) else None


STRINGS: Final = (
    Builtin("len", (str,), lambda run, s: len(s), Effect.PEEKS),
    Builtin("is_empty", (str,), lambda run, s: not s, Effect.PEEKS),
    Builtin("get", (str, int), _get, Effect.PEEKS),
    Builtin("bytes", (str,), lambda run, s: len(s.encode())),
    Builtin("contains", (str, str), lambda run, s, part: part in s),
    Builtin("starts_with", (str, str), lambda run, s, part: s.startswith(part)),
    Builtin("ends_with", (str, str), lambda run, s, part: s.endswith(part)),
    Builtin("index_of", (str, str), lambda run, s, part: s.find(part)),
    Builtin("index_of", (str, str, int), lambda run, s, part, i: s.find(part, start_of(len(s), i))),
    Builtin("to_upper", (str,), lambda run, s: _recased(s, s.upper())),
    Builtin("to_lower", (str,), lambda run, s: _recased(s, s.lower())),
    Builtin("to_int", (Char,), lambda run, character: ord(character)),
    Builtin("chars", (str,), _chars),
    Builtin("to_chars", (str,), _chars),
    Builtin("split", (str,), _words),
    Builtin("split", (str, int), _split_at),
    Builtin("split", (str, str), _split),
    Builtin("split", (str, str, int), _split),
    Builtin("split_rev", (str, str), _split_from_the_end),
    Builtin("split_rev", (str, str, int), _split_from_the_end),
    *with_span("sub_string", str, lambda s, part: s[part]),
    *with_span("crop", str, lambda s, part: (s[part], None), Effect.REPLACES),
    Builtin("pop", (str,), lambda run, s: (s[:-1], _get(run, s, -1)), Effect.REPLACES),
    _changing("make_upper", (), lambda run, s: _recased(s, s.upper())),
    _changing("make_lower", (), lambda run, s: _recased(s, s.lower())),
    _changing("trim", (), lambda run, s: s.strip()),
    _changing("clear", (), lambda run, s: ""),
    _changing("truncate", (int,), lambda run, s, length: s[: max(length, 0)]),
    _changing("append", (object,), BINARY["+"]),
    _changing("remove", (str,), lambda run, s, part: s.replace(part, "")),
    _changing("replace", (str, str), _replace),
    _changing("pad", (int, str), _pad),
)
