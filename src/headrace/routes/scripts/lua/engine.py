"""A Lua script, ready to run. No Python object ever enters its interpreter."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Final

import msgspec
from lupa.lua54 import LuaError, LuaRuntime

from headrace.routes.scripts.script import (
    DEPTH_MAX,
    RESULT_BYTES_MAX,
    VALUE_BYTES,
    LimitError,
    Limits,
    ScriptError,
)

_WORD: Final = re.compile(r"[A-Za-z_]\w*")
_LOCATION: Final = re.compile(r"^script:(\d+):")
_UNLIMITED: Final = 0


def load_module(runtime: Any, name: str, *arguments: Any) -> Any:
    source = files(__package__).joinpath(f"{name}.lua").read_text(encoding="utf-8")
    return runtime.execute(source, *arguments, name=f"={name}")


class LuaScript:
    def __init__(self, source: str, offered: Sequence[str], limits: Limits) -> None:
        self._limits = limits
        self._lua = lua = LuaRuntime(register_eval=False, register_builtins=False, max_memory=_UNLIMITED)
        self._table = lua.table_from
        meter = load_module(lua, "meter", limits.steps, limits.memory_bytes)
        data = load_module(lua, "data", DEPTH_MAX, RESULT_BYTES_MAX, VALUE_BYTES)
        library = load_module(lua, "library", meter, load_module(lua, "patterns"))
        self._null, self._mark_array, self._mark_nulls = data.null, data.mark_array, data.mark_nulls
        self._run_chunk, error = load_module(lua, "sandbox", source, meter, data, library)
        if self._run_chunk is None:
            raise ScriptError(_LOCATION.sub(r"line \1:", error))
        words = set(_WORD.findall(source))
        self.names = frozenset(offered if words & {"_G", "_ENV"} else words.intersection(offered))

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        return msgspec.json.decode(self._run(variables, as_json=True))

    def accepts(self, variables: Mapping[str, Any]) -> bool:
        return self._run(variables, as_json=False) is True

    def _run(self, variables: Mapping[str, Any], as_json: bool) -> Any:
        # The memory limit is off whenever lupa itself allocates, since a failure there aborts the process.
        globals_ = self._table({name: self._to_lua(variables.get(name)) for name in self.names})
        self._lua.set_max_memory(self._limits.memory_bytes)
        try:
            outcome, result = self._run_chunk(globals_, as_json)
        except LuaError:  # the variables left too little memory for the sandbox to start
            outcome, result = "stopped", f"stopped at the memory limit of {self._limits.memory_bytes} bytes"
        finally:
            self._lua.set_max_memory(_UNLIMITED)
        if outcome == "ok":
            return result
        if outcome == "failed":
            raise ScriptError(_LOCATION.sub(r"line \1:", result))
        self._lua.gccollect()
        raise LimitError(result)

    def _to_lua(self, value: Any) -> Any:
        if isinstance(value, dict):
            members = {key: self._to_lua(item) for key, item in value.items() if item is not None}
            if len(members) == len(value):
                return self._table(members)
            return self._mark_nulls(self._table(members), self._table(list(value.keys() - members.keys())))
        if isinstance(value, list):
            return self._mark_array(
                self._table([self._null if x is None else self._to_lua(x) for x in value])
            )
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return float(str(value))
        return value
