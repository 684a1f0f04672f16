"""The closures that compiled blocks, loops and functions are made of. Every repetition costs steps."""

from typing import Any

from headrace.routes.scripts.rhai.code import Code, Frame
from headrace.routes.scripts.rhai.values import (
    CALL_DEPTH_MAX,
    Char,
    Function,
    RhaiError,
    ScriptRun,
    equal,
    text,
    truth,
    type_name,
)
from headrace.routes.scripts.script import LimitError


class Return(Exception):
    """Its argument is the value."""


class Break(Exception):
    """Its argument is the value."""


class Continue(Exception):
    pass


def block(statements: list[tuple[Code, str]], steps: int) -> Code:
    """Each statement comes with its position, for errors."""

    def code(frame: Frame) -> Any:
        frame[0].spend(steps)
        value = None
        for statement, where in statements:
            try:
                value = statement(frame)
            except RhaiError as fault:
                fault.where = fault.where or where
                raise
        return value

    return code


def choice(branches: list[tuple[Code, Code]], otherwise: Code) -> Code:
    def code(frame: Frame) -> Any:
        for condition, body in branches:
            if truth(condition(frame)):
                return body(frame)
        return otherwise(frame)

    return code


def switch(subject: Code, cases: list[tuple[list[Code], Code, Code]], otherwise: Code) -> Code:
    """Rhai tries the plain cases, which need the very type of the subject, and then the ranges."""

    def code(frame: Frame) -> Any:
        value = subject(frame)
        for matches in (_is_same, _is_within):
            for wanted, guard, body in cases:
                if any(matches(frame[0], value, each(frame)) for each in wanted) and truth(guard(frame)):
                    return body(frame)
        return otherwise(frame)

    return code


def _is_same(run: ScriptRun, value: Any, wanted: Any) -> bool:
    return type(value) is type(wanted) and equal(run, value, wanted)


def _is_within(run: ScriptRun, value: Any, wanted: Any) -> bool:
    if type(wanted) is not tuple or type(value) not in (int, float):
        return False
    start, end, inclusive = wanted
    return bool(start <= value < end or (inclusive and start <= value == end))


def repetition(condition: Code, body: Code, body_first: bool) -> Code:
    def code(frame: Frame) -> Any:
        going = body_first or truth(condition(frame))
        while going:
            try:
                body(frame)
            except Continue:
                pass
            except Break as stop:
                return stop.args[0]
            going = truth(condition(frame))
        return None

    return code


def iteration(items: Code, slots: list[int], body: Code) -> Code:
    item_slot, index_slot = slots[0], slots[1] if len(slots) > 1 else None

    def code(frame: Frame) -> Any:
        source = items(frame)
        if type(source) not in (list, range, str):
            raise RhaiError(f"`for` cannot go through {type_name(source)}")
        for index, item in enumerate(map(Char, source) if type(source) is str else source):
            frame[item_slot] = item
            if index_slot is not None:
                frame[index_slot] = index
            try:
                body(frame)
            except Continue:
                pass
            except Break as stop:
                return stop.args[0]
        return None

    return code


def jump(keyword: str, value: Code) -> Code:
    signal = {"return": Return, "break": Break, "continue": Continue}.get(keyword)

    def code(frame: Frame) -> None:
        result = value(frame)
        if signal is not None:
            raise signal(result)
        fault = RhaiError(f"thrown: {text(frame[0], result)[:200]}")
        fault.caught = result
        raise fault

    return code


def attempt(body: Code, slot: int, handler: Code) -> Code:
    def code(frame: Frame) -> Any:
        try:
            return body(frame)
        except RhaiError as fault:
            frame[slot] = frame[0].made(fault.caught)
        handler(frame)
        return None

    return code


def enter(body: Code, frame: Frame) -> Any:
    run: ScriptRun = frame[0]
    if run.depth > CALL_DEPTH_MAX:
        raise LimitError(f"stopped at a depth of {CALL_DEPTH_MAX} calls")
    run.depth += 1
    try:
        return body(frame)
    except Return as result:
        return result.args[0]
    finally:
        run.depth -= 1


class Routine:
    """A function with its own frame. `body` is set later, since calls to it may be compiled first."""

    body: Code
    slots: int

    def call(self, run: ScriptRun, *arguments: Any) -> Any:
        run.spend(self.slots // 8)
        return enter(self.body, [run, *arguments, *[None] * (self.slots - len(arguments))])


def closure(arity: int, own: slice, body: Code) -> Code:
    """It runs in the frame where it was made, so it shares the variables there. `own` are its own slots."""

    def code(frame: Frame) -> Function:
        def call(*arguments: Any) -> Any:
            outer = frame[own]  # saves the slots of an outer, recursive call of this closure
            frame[0].spend(len(outer) // 8)
            frame[own.start : own.start + arity] = arguments
            try:
                return enter(body, frame)
            finally:
                frame[own] = outer

        frame[0].allocate(512)
        return Function(arity, call)

    return code
