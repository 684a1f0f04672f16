"""Rhai source to tokens."""

import re
from typing import Any, Final, NamedTuple

from headrace.routes.scripts.rhai.values import Char
from headrace.routes.scripts.script import ScriptError

# The kinds of token that are not spelt as themselves, as keywords and symbols are.
NAME: Final = "a name"
NUMBER: Final = "a number"
TEXT: Final = "a string"
END: Final = "the end of the script"

_KEYWORDS: Final = frozenset(
    {"let", "const", "fn", "private", "if", "else", "switch", "for", "in", "while", "until", "loop", "do"}
    | {"break", "continue", "return", "throw", "try", "catch", "true", "false", "_"}
)
_UNSUPPORTED: Final = frozenset({"import", "export", "as", "this", "global", "::", "++", "--", "===", "!=="})
_TOKEN: Final = re.compile(
    r"""(?P<space>\s+|//[^\n]*)
      | (?P<comment>/\*)
      | (?P<radix>0[xob][0-9a-fA-F_]+)
      | (?P<decimal>[0-9][0-9_]*(?:\.[0-9][0-9_]*|\.(?![.\w]))?(?:e[+-]?[0-9]+)?)
      | (?P<word>[A-Za-z_][A-Za-z0-9_]*)
      | (?P<quoted>"(?:[^"\\\n]|\\\r?\n|\\.|"")*+"|'(?:[^'\\\n]|\\.)*+')
      | (?P<symbol>\.\.=?|\?[?.\[]|\#\{|=>|===|!==|::|\+\+|--|&&|\|\||!in\b
          |(?:\*\*|<<|>>|[-+*/%&|^<>=!])=?|[.,;:()\[\]{}`])""",
    re.VERBOSE,
)
_COMMENT_EDGE: Final = re.compile(r"/\*|\*/")
_TEMPLATE_TEXT: Final = re.compile(r"(?:``|\\\$\{|\$(?!\{)|[^`$])*+")
_ESCAPE: Final = re.compile(r'""|\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|\r?\n[ \t]*|.)')
_ESCAPED: Final = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


class SourcePosition(NamedTuple):
    line: int
    column: int

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}"

    def error(self, cause: str) -> ScriptError:
        return ScriptError(f"{self}: {cause}")


class Token(NamedTuple):
    kind: str
    value: Any
    at: SourcePosition


def tokens(source: str) -> list[Token]:
    return _Lexer(source).run()


class _Lexer:
    def __init__(self, source: str) -> None:
        self._source = source
        self._offset = 0
        self._at = SourcePosition(1, 1)
        self._tokens: list[Token] = []
        self._braces: list[str] = []  # the open ones; closing a "${" resumes a template

    def run(self) -> list[Token]:
        while self._offset < len(self._source):
            self._next()
        return [*self._tokens, Token(END, None, self._at)]

    def _next(self) -> None:
        match = _TOKEN.match(self._source, self._offset)
        if match is None:
            found = self._source[self._offset]
            raise self._at.error("this string is never closed" if found in "\"'" else f"unexpected {found!r}")
        text = match[0]
        if text in _UNSUPPORTED:
            raise self._at.error(f"`{text}` is not supported")
        match match.lastgroup:
            case "space":
                self._skip(text)
            case "comment":
                self._skip_comment()
            case "radix" | "decimal":
                self._emit(NUMBER, text, self._number(text, match.lastgroup == "radix"))
            case "word":
                self._emit(text if text in _KEYWORDS else NAME, text, text)
            case "quoted":
                self._emit(TEXT, text, self._quoted(text))
            case _:
                self._symbol(text)

    def _skip(self, text: str) -> None:
        self._offset += len(text)
        if "\n" in text:
            self._at = SourcePosition(self._at.line + text.count("\n"), len(text) - text.rindex("\n"))
        else:
            self._at = SourcePosition(self._at.line, self._at.column + len(text))

    def _emit(self, kind: str, text: str, value: Any = None) -> None:
        self._tokens.append(Token(kind, value, self._at))
        self._skip(text)

    def _skip_comment(self) -> None:
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self._source, self._offset):
            depth += 1 if edge[0] == "/*" else -1
            if depth == 0:
                self._skip(self._source[self._offset : edge.end()])
                return
        raise self._at.error("this comment is never closed")

    def _number(self, text: str, has_radix: bool) -> int | float:
        digits = text.replace("_", "")
        try:
            if has_radix:  # these spell a bit pattern, so the top bit is the sign
                return int.from_bytes(int(digits, 0).to_bytes(8), signed=True)
            return int(digits) if digits.isdigit() else float(digits)
        except (ValueError, OverflowError):
            raise self._at.error(f"{text[:40]} is not a valid number") from None

    def _quoted(self, text: str) -> str:
        value = _ESCAPE.sub(self._unescape, text[1:-1])
        if text[0] == '"':
            return value
        if len(value) != 1:
            raise self._at.error("single quotes hold one character; a string goes in double quotes")
        return Char(value)

    def _unescape(self, match: re.Match[str]) -> str:
        escape = match[1] or '"'
        if escape in _ESCAPED:
            return _ESCAPED[escape]
        if escape[0] in "\r\n":
            return ""
        code = int(escape[1:], 16) if len(escape) > 1 else -1
        if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            raise self._at.error(f"\\{escape} is not a valid escape")
        return chr(code)

    def _symbol(self, text: str) -> None:
        self._emit(text, text)
        if text in ("{", "#{"):
            self._braces.append(text)
        elif text == "`":
            if line_end := re.compile(r"\r?\n").match(self._source, self._offset):
                self._skip(line_end[0])
            self._template_text()
        elif text == "}" and self._braces and self._braces.pop() == "${":
            self._template_text()

    def _template_text(self) -> None:
        """Up to the closing backtick, or to the next block of code."""
        match = _TEMPLATE_TEXT.match(self._source, self._offset)
        assert match is not None  # it can match nothing
        if match.end() == len(self._source):
            raise self._at.error("this string is never closed")
        self._emit(TEXT, match[0], match[0].replace("``", "`").replace("\\${", "${"))
        if self._source[self._offset] == "`":
            self._emit("`", "`")
        else:
            self._braces.append("${")
            self._emit("{", "${")
