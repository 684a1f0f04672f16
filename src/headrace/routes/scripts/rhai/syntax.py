"""The syntax tree. Rhai's statements have values, so one kind of node serves for all."""

from dataclasses import dataclass
from typing import Any

from headrace.routes.scripts.rhai.lexer import Position


@dataclass
class Node:
    at: Position


@dataclass
class Literal(Node):
    value: Any


@dataclass
class ArrayLiteral(Node):
    items: list[Node]


@dataclass
class MapLiteral(Node):
    entries: dict[str, Node]


@dataclass
class Template(Node):
    parts: list[Node]


@dataclass
class Variable(Node):
    name: str


@dataclass
class Member(Node):
    """`target.name` or `target[key]`."""

    target: Node
    key: Node
    dotted: bool
    optional: bool


@dataclass
class Call(Node):
    """A method's receiver is its first argument."""

    name: str
    arguments: list[Node]
    dotted: bool = False
    optional: bool = False


@dataclass
class OptionalChain(Node):
    """A chain with `?.` or `?[` in it, all of which is skipped when that link meets `()`."""

    chain: Node


@dataclass
class Unary(Node):
    operator: str
    operand: Node


@dataclass
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass
class Let(Node):
    name: str
    value: Node
    constant: bool


@dataclass
class Assign(Node):
    target: Node
    operator: str  # "+" for `+=`, and empty for `=`
    value: Node


@dataclass
class Block(Node):
    statements: list[Node]


@dataclass
class If(Node):
    branches: list[tuple[Node, Block]]
    otherwise: Block | None


@dataclass
class Case:
    values: list[Node]  # none for `_`
    guard: Node | None
    body: Node


@dataclass
class Switch(Node):
    subject: Node
    cases: list[Case]


@dataclass
class While(Node):
    condition: Node
    body: Block
    body_first: bool = False


@dataclass
class For(Node):
    names: list[str]  # the item, and perhaps its index
    items: Node
    body: Block


@dataclass
class Jump(Node):
    keyword: str  # return, throw, break or continue
    value: Node


@dataclass
class Try(Node):
    body: Block
    name: str | None
    handler: Block


@dataclass
class Closure(Node):
    parameters: list[str]
    body: Block


@dataclass
class Definition(Node):
    name: str
    parameters: list[str]
    body: Block


@dataclass
class Program:
    definitions: list[Definition]
    body: Block
