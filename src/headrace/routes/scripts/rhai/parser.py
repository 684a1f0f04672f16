"""Tokens to a syntax tree, by recursive descent with operator precedence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, TypeVar

from headrace.routes.scripts.rhai import syntax as ast
from headrace.routes.scripts.rhai.lexer import END, NAME, NUMBER, TEXT, SourcePosition, Token, tokens
from headrace.routes.scripts.rhai.values import INTEGER_MAX, INTEGER_MIN
from headrace.routes.scripts.script import ScriptError

T = TypeVar("T")

NESTING_MAX: Final = 64

_LOOSEST_FIRST: Final = (
    ("||", "|", "^"),
    ("&&", "&"),
    ("==", "!="),
    ("in", "!in"),
    ("<", "<=", ">", ">="),
    ("??",),
    ("..", "..="),
    ("+", "-"),
    ("*", "/", "%"),
    ("**",),
    ("<<", ">>"),
)
PRECEDENCE: Final = {symbol: rank for rank, row in enumerate(_LOOSEST_FIRST, 1) for symbol in row}
_ASSIGNMENTS: Final = ("=", "+=", "-=", "*=", "/=", "%=", "**=", "&=", "|=", "^=", "<<=", ">>=")
_NEED_NO_SEMICOLON: Final = (ast.CodeBlock, ast.If, ast.Switch, ast.While, ast.For, ast.Try)


def parse(source: str) -> ast.Program:
    return _Parser(tokens(source)).program()


def _spelt(kind: str) -> str:
    return kind if kind in (NAME, NUMBER, TEXT, END) else f"`{kind}`"


def _number(at: SourcePosition, value: int | float) -> ast.Literal:
    """An integer too large for 64 bits is a float, as in Rhai."""
    return ast.Literal(at, value if INTEGER_MIN <= value <= INTEGER_MAX else float(str(value)))


class _Parser:
    def __init__(self, stream: list[Token]) -> None:
        self._rest = iter(stream)
        self._token = next(self._rest)
        self._depth = 0
        self._definitions: list[ast.FunctionDefinition] = []
        self._compounds: dict[str, Callable[[], ast.SyntaxNode]] = {
            "{": self._block,
            "if": self._if,
            "switch": self._switch,
            "while": self._while,
            "loop": self._while,
            "do": self._do,
            "for": self._for,
            "try": self._try,
        }

    def program(self) -> ast.Program:
        return ast.Program(self._definitions, ast.CodeBlock(self._token.at, self._statements(END)))

    def _take(self) -> Token:
        token, self._token = self._token, next(self._rest, self._token)
        return token

    def _accept(self, *kinds: str) -> Token | None:
        return self._take() if self._token.kind in kinds else None

    def _expect(self, *kinds: str) -> Token:
        if self._token.kind not in kinds:
            raise self._unexpected(" or ".join(map(_spelt, kinds)))
        return self._take()

    def _unexpected(self, wanted: str) -> ScriptError:
        return self._token.at.error(f"expected {wanted}, found {_spelt(self._token.kind)}")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > NESTING_MAX:
            raise self._token.at.error(f"the script is nested more than {NESTING_MAX} deep")
        yield
        self._depth -= 1

    def _list(self, item: Callable[[], T], closer: str) -> list[T]:
        items = []
        while not self._accept(closer):
            items.append(item())
            if self._expect(",", closer).kind == closer:
                break
        return items

    def _names(self, closer: str) -> list[str]:
        at = self._token.at
        names: list[str] = self._list(lambda: self._expect(NAME).value, closer)
        if len(set(names)) < len(names):
            raise at.error("a name is given twice")
        return names

    def _statements(self, closer: str) -> list[ast.SyntaxNode]:
        statements = []
        while not self._accept(closer):
            if closer == END and self._token.kind in ("fn", "private"):
                self._definition()
            elif not self._accept(";"):
                statements.append(self._statement())
                if self._token.kind != closer and not isinstance(statements[-1], _NEED_NO_SEMICOLON):
                    self._expect(";", closer)
        return statements

    def _definition(self) -> None:
        self._accept("private")
        self._expect("fn")
        name = self._expect(NAME)
        self._expect("(")
        self._definitions.append(ast.FunctionDefinition(name.at, name.value, self._names(")"), self._block()))

    def _statement(self) -> ast.SyntaxNode:
        kind, _, at = self._token
        if kind in self._compounds:
            with self._nested():
                return self._compounds[kind]()
        if self._accept("let", "const"):
            name = self._expect(NAME).value
            value = self._expression() if self._accept("=") else ast.Literal(at, None)
            return ast.Let(at, name, value, constant=kind == "const")
        if self._accept("return", "throw", "break", "continue"):
            bare = kind == "continue" or self._token.kind in (";", "}", ")", ",", END)
            return ast.Jump(at, kind, ast.Literal(at, None) if bare else self._expression())
        if kind == "fn":
            raise at.error("a function can only be defined at the top of the script")
        target = self._expression()
        if assignment := self._accept(*_ASSIGNMENTS):
            return ast.Assign(at, target, assignment.kind[:-1], self._expression())
        return target

    def _block(self) -> ast.CodeBlock:
        return ast.CodeBlock(self._expect("{").at, self._statements("}"))

    def _if(self) -> ast.If:
        node = ast.If(self._token.at, [], None)
        while self._accept("if"):
            node.branches.append((self._expression(), self._block()))
            if not self._accept("else"):
                return node
        node.otherwise = self._block()
        return node

    def _switch(self) -> ast.Switch:
        node = ast.Switch(self._take().at, self._expression(), [])
        self._expect("{")
        while not self._accept("}"):
            if node.cases and not node.cases[-1].values:
                raise self._token.at.error("the `_` case must be the last")
            values = [] if self._accept("_") else [self._expression(PRECEDENCE["|"])]
            while values and self._accept("|"):
                values.append(self._expression(PRECEDENCE["|"]))
            guard = self._expression() if values and self._accept("if") else None
            self._expect("=>")
            body = self._statement()
            node.cases.append(ast.SwitchCase(values, guard, body))
            if not self._accept(",") and self._token.kind != "}" and not isinstance(body, _NEED_NO_SEMICOLON):
                raise self._unexpected("`,` or `}`")
        return node

    def _while(self) -> ast.While:
        kind, _, at = self._take()
        return ast.While(at, ast.Literal(at, True) if kind == "loop" else self._expression(), self._block())

    def _do(self) -> ast.While:
        at, body = self._take().at, self._block()
        negated = self._expect("while", "until").kind == "until"
        condition = self._expression()
        return ast.While(at, ast.Unary(at, "!", condition) if negated else condition, body, body_first=True)

    def _for(self) -> ast.For:
        at = self._take().at
        names = self._names(")") if self._accept("(") else [self._expect(NAME, "_").value]
        if len(names) not in (1, 2):
            raise at.error("`for` names an item, or an item and its index")
        self._expect("in")
        return ast.For(at, names, self._expression(), self._block())

    def _try(self) -> ast.Try:
        at, body, name = self._take().at, self._block(), None
        self._expect("catch")
        if self._accept("("):
            name = self._expect(NAME).value
            self._expect(")")
        return ast.Try(at, body, name, self._block())

    def _expression(self, above: int = 0) -> ast.SyntaxNode:
        with self._nested():
            left = self._unary()
            while (rank := PRECEDENCE.get(self._token.kind, 0)) > above:
                operator, _, at = self._take()
                left = ast.Binary(at, operator, left, self._expression(rank - (operator == "**")))
            return left

    def _unary(self) -> ast.SyntaxNode:
        sign = self._accept("-", "+", "!")
        if sign is None:
            return self._chain(self._primary())
        if sign.kind == "-" and (number := self._accept(NUMBER)):
            return self._chain(_number(sign.at, -number.value))  # so -1.abs() is 1
        with self._nested():
            return ast.Unary(sign.at, sign.kind, self._unary())

    def _chain(self, node: ast.SyntaxNode) -> ast.SyntaxNode:
        any_optional = False
        while link := self._accept(".", "?.", "[", "?["):
            optional = link.kind[0] == "?"
            any_optional |= optional
            if link.kind[-1] == "[":
                node = ast.MemberAccess(link.at, node, self._expression(), False, optional)
                self._expect("]")
                continue
            _, name, at = self._expect(NAME)
            if self._accept("("):
                node = ast.FunctionCall(at, name, [node, *self._list(self._expression, ")")], True, optional)
            else:
                node = ast.MemberAccess(at, node, ast.Literal(at, name), True, optional)
        return ast.OptionalChain(node.at, node) if any_optional else node

    def _primary(self) -> ast.SyntaxNode:
        kind, value, at = self._token
        if kind in self._compounds:
            return self._compounds[kind]()
        if self._accept(NUMBER):
            return _number(at, value)
        if self._accept(TEXT, "true", "false"):
            return ast.Literal(at, value if kind == TEXT else kind == "true")
        if self._accept(NAME):
            is_call = self._accept("(")
            return (
                ast.FunctionCall(at, value, self._list(self._expression, ")"))
                if is_call
                else ast.VariableRef(at, value)
            )
        if self._accept("("):
            inner = ast.Literal(at, None) if self._token.kind == ")" else self._expression()
            self._expect(")")
            return inner
        if self._accept("["):
            return ast.ArrayLiteral(at, self._list(self._expression, "]"))
        if self._accept("#{"):
            entries = self._list(self._entry, "}")
            if len(dict(entries)) < len(entries):
                raise at.error("a key is given twice in this map")
            return ast.MapLiteral(at, dict(entries))
        if self._accept("`"):
            parts: list[ast.SyntaxNode] = []
            while not self._accept("`"):
                parts.append(
                    ast.Literal(at, self._take().value) if self._token.kind == TEXT else self._block()
                )
            return ast.Interpolation(at, parts)
        if self._accept("|", "||"):
            return ast.Closure(
                at, self._names("|") if kind == "|" else [], ast.CodeBlock(at, [self._statement()])
            )
        raise self._unexpected("a value")

    def _entry(self) -> tuple[str, ast.SyntaxNode]:
        key = self._expect(NAME, TEXT).value
        self._expect(":")
        return str(key), self._expression()
