"""A syntax tree to closures. Every name is resolved here, so a script that loads has no unknown one."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from headrace.routes.scripts.rhai import code, control
from headrace.routes.scripts.rhai import syntax as ast
from headrace.routes.scripts.rhai.code import Code, LValue
from headrace.routes.scripts.rhai.control import Routine
from headrace.routes.scripts.rhai.library.builtin import Effect
from headrace.routes.scripts.rhai.library.table import Overloads
from headrace.routes.scripts.rhai.operators import unary
from headrace.routes.scripts.rhai.scope import Declared, LexicalScope
from headrace.routes.scripts.rhai.values import Function

Routines = dict[tuple[str, int], Routine]  # by name and number of parameters

TREE_DEPTH_MAX: Final = 128  # the parser bounds brackets; this bounds chains such as a + b + c


def compile_program(program: ast.Program, variables: Iterable[str]) -> tuple[Routine, set[int]]:
    """The script as a function of `variables`, and the slots of those that it mentions."""
    routines: Routines = {}
    for definition in program.definitions:
        signature = definition.name, len(definition.parameters)
        if signature in routines:
            raise definition.at.error(f"the function `{definition.name}` is defined twice")
        routines[signature] = Routine()
    for definition, routine in zip(program.definitions, routines.values(), strict=True):
        _Compiler(routines, LexicalScope(definition.parameters)).fill(routine, definition.body)
    main, scope = Routine(), LexicalScope(variables)
    _Compiler(routines, scope).fill(main, program.body)
    return main, scope.used


def _constant(value: Any) -> Code:
    return lambda frame: value


class _Compiler:
    def __init__(self, routines: Routines, scope: LexicalScope) -> None:
        self._routines = routines
        self._scope = scope
        self._steps = 0  # the nodes so far of the innermost block, each of which costs a step
        self._depth = 0
        self._in_loop = False

    def fill(self, routine: Routine, body: ast.CodeBlock) -> None:
        routine.body = self._block(body)
        routine.slots = self._scope.slots

    def _value(self, node: ast.SyntaxNode) -> Code:
        borrowed = self._borrowed(node)
        return code.shared(borrowed) if isinstance(node, ast.VariableRef | ast.MemberAccess) else borrowed

    def _values(self, nodes: list[ast.SyntaxNode]) -> list[Code]:
        return [self._value(node) for node in nodes]

    def _borrowed(self, node: ast.SyntaxNode, optional: bool = False) -> Code:
        """Compiles a value that is only read, and so need not be copied before its next change."""
        self._steps += 1
        self._depth += 1
        if self._depth > TREE_DEPTH_MAX:
            raise node.at.error(f"this expression is more than {TREE_DEPTH_MAX} operations deep")
        compiled = self._expression(node) or self._statement(node)
        self._depth -= 1
        return code.present(compiled) if optional else compiled

    def _expression(self, node: ast.SyntaxNode) -> Code | None:
        match node:
            case ast.Literal(_, value):
                return _constant(value)
            case ast.ArrayLiteral(_, nodes):
                items = self._values(nodes)
                return lambda frame: frame[0].made([item(frame) for item in items])
            case ast.MapLiteral(_, nodes_by_key):
                entries = [(key, self._value(entry)) for key, entry in nodes_by_key.items()]
                return lambda frame: frame[0].made({key: entry(frame) for key, entry in entries})
            case ast.Interpolation(_, parts):
                return code.template(self._values(parts))
            case ast.VariableRef():
                return self._variable(node)
            case ast.MemberAccess(_, target, ast.Literal(_, name), True, optional):
                return code.property_of(self._borrowed(target, optional), name)
            case ast.MemberAccess(_, target, key, _, optional):
                return code.element_of(self._borrowed(target, optional), self._value(key))
            case ast.OptionalChain(_, chain):
                return code.unless_absent(self._value(chain))
            case ast.FunctionCall():
                return self._call(node)
            case ast.Unary(_, symbol, inner):
                operand = self._borrowed(inner)
                return lambda frame: unary(symbol, operand(frame))
            case ast.Binary(_, symbol, left, right):
                compile_right = self._borrowed if symbol in ("in", "!in") else self._value
                return code.binary(symbol, self._value(left), compile_right(right))
            case ast.Closure():
                return self._closure(node)
        return None

    def _statement(self, node: ast.SyntaxNode) -> Code:
        match node:
            case ast.Let(_, name, initial, constant):
                value = self._value(initial)
                return code.assignment(LValue(self._scope.declare(name, constant)), "", value)
            case ast.Assign(at, ast.OptionalChain(_, target), symbol, new):
                return code.unless_absent(self._statement(ast.Assign(at, target, symbol, new)))
            case ast.Assign(at, target, symbol, new):
                place = self._place(target)
                if place is None:
                    raise at.error("only a variable, or a part of one, can be assigned to")
                return code.assignment(place, symbol, self._value(new))
            case ast.If(_, branches, otherwise):
                return control.choice(
                    [(self._borrowed(condition), self._block(body)) for condition, body in branches],
                    _constant(None) if otherwise is None else self._block(otherwise),
                )
            case ast.Switch():
                return self._switch(node)
            case ast.While(at, condition, body, body_first):
                test = self._block(ast.CodeBlock(at, [condition]))
                return control.repetition(test, self._loop_body(body), body_first)
            case ast.For(_, names, source, body):
                items = self._value(source)
                with self._scope.block():
                    slots = [self._scope.declare(name) for name in names]
                    return control.iteration(items, slots, self._loop_body(body))
            case ast.Jump(at, keyword, result):
                if keyword in ("break", "continue") and not self._in_loop:
                    raise at.error(f"`{keyword}` is outside any loop")
                return control.jump(keyword, self._value(result))
            case ast.Try(_, body, caught, handler):
                attempted = self._block(body)
                with self._scope.block():
                    return control.attempt(attempted, self._scope.declare(caught), self._block(handler))
        assert isinstance(node, ast.CodeBlock)
        return self._block(node)

    def _block(self, node: ast.CodeBlock) -> Code:
        outer_steps, self._steps = self._steps, 1
        with self._scope.block():
            statements = [(self._value(statement), str(statement.at)) for statement in node.statements]
        steps, self._steps = self._steps, outer_steps
        return control.block(statements, steps)

    def _loop_body(self, body: ast.CodeBlock, in_loop: bool = True) -> Code:
        was_in_loop, self._in_loop = self._in_loop, in_loop
        compiled = self._block(body)
        self._in_loop = was_in_loop
        return compiled

    def _closure(self, node: ast.Closure) -> Code:
        first_slot = self._scope.slots + 1
        with self._scope.block():
            for name in node.parameters:
                self._scope.declare(name)
            body = self._loop_body(node.body, in_loop=False)
        return control.closure(len(node.parameters), slice(first_slot, self._scope.slots + 1), body)

    def _declared(self, node: ast.VariableRef) -> Declared:
        declared = self._scope.find(node.name)
        if declared is None:
            raise node.at.error(f"there is no variable `{node.name}` here")
        return declared

    def _variable(self, node: ast.VariableRef) -> Code:
        named = [(arity, each) for (name, arity), each in self._routines.items() if name == node.name]
        if len(named) == 1 and self._scope.find(node.name) is None:
            arity, routine = named[0]
            return lambda frame: Function(arity, partial(routine.call, frame[0]))
        slot = self._declared(node).slot
        return lambda frame: frame[slot]

    def _place(self, node: ast.SyntaxNode) -> LValue | None:
        links: list[ast.MemberAccess] = []
        while isinstance(node, ast.MemberAccess):
            links.insert(0, node)
            node = node.target
        if not isinstance(node, ast.VariableRef):
            return None
        slot, constant = self._declared(node)
        if constant:
            raise node.at.error(f"the constant `{node.name}` cannot be changed")
        if len(links) > TREE_DEPTH_MAX:
            raise node.at.error(f"this path is more than {TREE_DEPTH_MAX} members deep")
        return LValue(
            slot, tuple(self._value(link.key) for link in links), tuple(link.optional for link in links)
        )

    def _call(self, node: ast.FunctionCall) -> Code:
        count = len(node.arguments)
        routine = None if node.dotted else self._routines.get((node.name, count))
        if routine is not None:
            arguments, call = self._values(node.arguments), routine.call
            return lambda frame: call(frame[0], *[argument(frame) for argument in arguments])
        overloads = Overloads(node.name, count)
        if not overloads.candidates or (node.dotted and (node.name, count - 1) in self._routines):
            what = "method" if node.dotted else "function"
            given = "1 argument" if count - node.dotted == 1 else f"{count - node.dotted} arguments"
            raise node.at.error(f"no {what} `{node.name}` with {given} is supported")
        if not count:
            return code.reading_call(overloads, [])
        first, *others = node.arguments
        if overloads.candidates[0].effect in (Effect.EDITS, Effect.REPLACES):
            receiver = self._place(first) or self._value(first)
            return code.changing_call(overloads, receiver, self._values(others), node.optional)
        return code.reading_call(overloads, [self._borrowed(first, node.optional), *self._values(others)])

    def _switch(self, node: ast.Switch) -> Code:
        subject, cases, otherwise = self._value(node.subject), [], _constant(None)
        for case in node.cases:
            body = self._block(ast.CodeBlock(case.body.at, [case.body]))
            if case.values:
                guard = _constant(True) if case.guard is None else self._value(case.guard)
                cases.append(([self._case_value(value) for value in case.values], guard, body))
            else:
                otherwise = body
        return control.switch(subject, cases, otherwise)

    def _case_value(self, node: ast.SyntaxNode) -> Code:
        match node:
            case ast.Binary(_, ".." | "..=" as symbol, ast.Literal(_, int(start)), ast.Literal(_, int(end))):
                self._steps += 1
                return _constant((start, end, symbol == "..="))
        if not _is_literal(node):
            raise node.at.error("a case must be a literal value, or a range of integers")
        return self._value(node)


def _is_literal(node: ast.SyntaxNode) -> bool:
    if isinstance(node, ast.ArrayLiteral):
        return all(map(_is_literal, node.items))
    if isinstance(node, ast.MapLiteral):
        return all(map(_is_literal, node.entries.values()))
    return isinstance(node, ast.Literal)
