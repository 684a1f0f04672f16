"""The syntax tree. Rhai's statements have values, so one kind of node serves for all."""

from dataclasses import dataclass
from typing import Any

from headrace.routes.scripts.rhai.lexer import SourcePosition


@dataclass
class SyntaxNode:
    at: SourcePosition


@dataclass
class Literal(SyntaxNode):
    value: Any


@dataclass
class ArrayLiteral(SyntaxNode):
    items: list[SyntaxNode]


@dataclass
class MapLiteral(SyntaxNode):
    entries: dict[str, SyntaxNode]


@dataclass
class Interpolation(SyntaxNode):
    parts: list[SyntaxNode]


@dataclass
class VariableRef(SyntaxNode):
    name: str


@dataclass
class MemberAccess(SyntaxNode):
    """`target.name` or `target[key]`."""

    target: SyntaxNode
    key: SyntaxNode
    dotted: bool
    optional: bool


@dataclass
class FunctionCall(SyntaxNode):
    """A method's receiver is its first argument."""

    name: str
    arguments: list[SyntaxNode]
    dotted: bool = False
    optional: bool = False


@dataclass
class OptionalChain(SyntaxNode):
    """A chain with `?.` or `?[` in it, all of which is skipped when that link meets `()`."""

    chain: SyntaxNode


@dataclass
class Unary(SyntaxNode):
    operator: str
    operand: SyntaxNode


@dataclass
class Binary(SyntaxNode):
    operator: str
    left: SyntaxNode
    right: SyntaxNode


@dataclass
class Let(SyntaxNode):
    name: str
    value: SyntaxNode
    constant: bool


@dataclass
class Assign(SyntaxNode):
    target: SyntaxNode
    operator: str  # "+" for `+=`, and empty for `=`
    value: SyntaxNode


@dataclass
class CodeBlock(SyntaxNode):
    statements: list[SyntaxNode]


@dataclass
class If(SyntaxNode):
    branches: list[tuple[SyntaxNode, CodeBlock]]
    otherwise: CodeBlock | None


@dataclass
class SwitchCase:
    values: list[SyntaxNode]  # none for `_`
    guard: SyntaxNode | None
    body: SyntaxNode


@dataclass
class Switch(SyntaxNode):
    subject: SyntaxNode
    cases: list[SwitchCase]


@dataclass
class While(SyntaxNode):
    condition: SyntaxNode
    body: CodeBlock
    body_first: bool = False


@dataclass
class For(SyntaxNode):
    names: list[str]  # the item, and perhaps its index
    items: SyntaxNode
    body: CodeBlock


@dataclass
class Jump(SyntaxNode):
    keyword: str  # return, throw, break or continue
    value: SyntaxNode


@dataclass
class Try(SyntaxNode):
    body: CodeBlock
    name: str | None
    handler: CodeBlock


@dataclass
class Closure(SyntaxNode):
    parameters: list[str]
    body: CodeBlock


@dataclass
class FunctionDefinition(SyntaxNode):
    name: str
    parameters: list[str]
    body: CodeBlock


@dataclass
class Program:
    definitions: list[FunctionDefinition]
    body: CodeBlock
