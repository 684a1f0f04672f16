"""A regular expression, as patterns in which `*` is any text. They never match more than it does."""

import re
from typing import Final

_PATTERNS_MAX: Final = 256
_DEPTH_MAX: Final = 16
_START, _END = "\x02", "\x03"
_TOKEN: Final = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?:|\{[0-9,]+\}|.", re.DOTALL)
_REPEATS: Final = ("*", "+", "?")


class _Unreadable(Exception):
    pass


class NamePatterns:
    """`is_exact` is false if some names that the expression finds are left out."""

    def __init__(self, expression: str) -> None:
        self.is_exact = True
        self._tokens: list[str] = _TOKEN.findall(expression)[::-1]
        try:
            if _START in expression or _END in expression:
                raise _Unreadable
            found = self._alternatives(0) if expression not in ("", ".+", "^.+", "^.+$") else ["*"]
            if self._tokens:
                raise _Unreadable
        except _Unreadable:
            found, self.is_exact = [], False
        # To RabbitMQ, an empty expression matches nothing.
        self.patterns = list(dict.fromkeys(filter(None, map(self._anchored, found)))) if expression else []

    def _anchored(self, text: str) -> str:
        text = text.lstrip(_START) if text.startswith(_START) else "*" + text
        text = text.rstrip(_END) if text.endswith(_END) else text + "*"
        if _START in text or _END in text:
            self.is_exact = False
            return ""
        return re.sub(r"\*+", "*", text)

    def _alternatives(self, depth: int) -> list[str]:
        finished: list[str] = []
        current = [""]
        while self._tokens and self._tokens[-1] != ")":
            token = self._tokens.pop()
            if token == "|":
                finished, current = finished + current, [""]
            else:
                endings = self._repeated(token, depth)
                current = [start + ending for start in current for ending in endings]
            if len(finished) + len(current) > _PATTERNS_MAX:
                raise _Unreadable
        return finished + current

    def _repeated(self, token: str, depth: int) -> list[str]:
        if token == "." and self._tokens[-1:] == ["*"]:
            self._tokens.pop()
            return ["*"]
        once = self._atom(token, depth)
        repeat = self._tokens.pop() if self._tokens and self._tokens[-1] in _REPEATS else ""
        self.is_exact &= repeat in ("", "?")
        return [*once, ""] if repeat in ("?", "*") else once

    def _atom(self, token: str, depth: int) -> list[str]:
        if token in ("(", "(?:"):
            if depth == _DEPTH_MAX:
                raise _Unreadable
            inner = self._alternatives(depth + 1)
            if not self._tokens:
                raise _Unreadable
            self._tokens.pop()
            return inner
        if token in ("^", "$"):
            return [_START if token == "^" else _END]
        if token in (*_REPEATS, "[", "\\") or token[0] == "{" or "[:" in token:
            raise _Unreadable
        if token[0] == "[" or token in (r"\d", r"\w"):
            return self._members(token)
        if token[0] == "\\" and token[1].isalnum():
            raise _Unreadable
        self.is_exact &= token != "." and token[-1] not in "*{"  # a bare dot is taken for a dot alone
        return [] if token[-1] in "*{" else [token[-1]]

    def _members(self, token: str) -> list[str]:
        if token == r"\d":
            return list("0123456789")
        if re.fullmatch(r"\[(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[A-Za-z0-9_.])+-?\]", token):
            try:
                return re.findall(token, "".join(map(chr, range(128))))
            except re.error:
                raise _Unreadable from None
        self.is_exact = False
        return []
