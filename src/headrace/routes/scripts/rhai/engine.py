"""A Rhai script, ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.routes.scripts.rhai.compiler import compile_program
from headrace.routes.scripts.rhai.parser import parse
from headrace.routes.scripts.rhai.values import RhaiError, ScriptRun
from headrace.routes.scripts.script import LimitError, Limits, ScriptError, as_json


class RhaiScript:
    def __init__(self, source: str, offered: Sequence[str], limits: Limits) -> None:
        self._main, used = compile_program(parse(source), offered)
        self._offered = offered
        self._limits = limits
        self.names = frozenset(name for slot, name in enumerate(offered, 1) if slot in used)

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        return as_json(self._run(variables))

    def accepts(self, variables: Mapping[str, Any]) -> bool:
        return self._run(variables) is True

    def _run(self, variables: Mapping[str, Any]) -> Any:
        try:
            return self._main.call(ScriptRun(self._limits), *map(variables.get, self._offered))
        except RhaiError as fault:
            raise ScriptError(f"{fault.where}: {fault.cause}") from None
        except OverflowError:  # JSON can spell an integer that no float holds
            raise ScriptError("a number is too large to calculate with") from None
        except RecursionError:
            raise LimitError("stopped: calls and expressions are nested too deep") from None
