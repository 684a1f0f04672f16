"""A route's script: read and compiled once, then run on its messages."""

import re
from pathlib import Path
from typing import Any

from headrace.core.text import decode_text
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.scripts import variables
from headrace.routes.scripts.script import SOURCE_BYTES_MAX, Limits, Script, ScriptError
from headrace.routes.stage import RouteContext

_READS_SAMPLES = re.compile(r"""\bsamples\b(?!["']?\s*(?::|=(?!=)))""")  # other than as a key of its result


def read_source(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(SOURCE_BYTES_MAX + 1)
    except OSError as error:
        raise ValueError(f"cannot read the script {path}: {error.strerror}") from None
    if len(data) > SOURCE_BYTES_MAX:
        raise ValueError(f"the script {path} is longer than {SOURCE_BYTES_MAX} bytes")
    try:
        return decode_text(data).replace("\r\n", "\n")
    except ValueError as error:
        raise ValueError(f"the script {path} {error}") from None


def compile_script(engine: str, source: str, offered: list[str], limits: Limits) -> Script:
    """Each language is imported only when a route uses it."""
    if len(source) > SOURCE_BYTES_MAX:
        raise ScriptError(f"it is longer than {SOURCE_BYTES_MAX} bytes")
    if engine == "lua":
        from headrace.routes.scripts.lua.engine import LuaScript

        return LuaScript(source, offered, limits)
    from headrace.routes.scripts.rhai.engine import RhaiScript

    return RhaiScript(source, offered, limits)


class Runner:
    def __init__(
        self,
        route: RouteContext,
        engine: str,
        name: str,
        source: str,
        limits: Limits,
        more_names: tuple[str, ...],
    ) -> None:
        readers = variables.readers(route)
        offered = [*readers, *more_names]
        try:
            self._script = compile_script(engine, source, offered, limits)
        except ScriptError as error:
            raise ValueError(f"{name} cannot be loaded as {engine.title()}: {error}") from None
        self._name = name
        reads_a_sample = not self._script.names.isdisjoint(("value", "quality"))
        self.sees_one_sample = reads_a_sample and not _READS_SAMPLES.search(source)
        self._readers = [(name, read) for name, read in readers.items() if name in self._script.names]

    def evaluate(self, item: Item, inputs: dict[str, Any]) -> Any:
        try:
            return self._script.evaluate({name: read(item) for name, read in self._readers} | inputs)
        except ScriptError as error:
            raise Unprocessable(f"{self._name}: {error}") from None

    def accepts(self, item: Item) -> bool:
        try:
            return self._script.accepts({name: read(item) for name, read in self._readers})
        except ScriptError as error:
            raise Unprocessable(f"{self._name}: {error}") from None
