"""Reads YAML, JSON or TOML as editors really save it, into plain data."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from headrace.config.yaml_documents import line_in_yaml, parse_yaml
from headrace.core.settings import ConfigError
from headrace.core.text import decode_text

FILE_BYTES_MAX = 8 << 20
_DEPTH_MAX = 64
_VALUES_MAX = 1_000_000  # YAML aliases let a small file stand for a huge document

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_PASTED = (
    ("(?m)^```", "a Markdown fence: remove it"),
    ("[\u00a0\u202f\u200b]", "a no-break or zero-width space: type a plain one"),
    ("[\u201c\u201d\u2018\u2019]", "a curly quote: type a straight one"),
)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES_MAX + 1)
    except OSError as error:
        raise ConfigError("", f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise ConfigError("", "cannot be a file's name") from None
    if len(data) > FILE_BYTES_MAX:
        raise ConfigError("", f"is larger than {FILE_BYTES_MAX >> 20} MiB")
    try:
        text = decode_text(data)
    except ValueError as error:
        raise ConfigError("", str(error)) from None
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a\x00")


def parse_document(text: str, suffix: str = "") -> Any:
    """The syntax goes by the file's suffix, else by its first character."""
    if not text.strip():
        return None
    try:
        if suffix.lower() == ".toml":
            document: Any = tomllib.loads(text)
        elif suffix.lower() == ".json" or text.lstrip()[:1] == "/":
            document = _parse_json(text)
        else:
            document = _parse_yaml(text)
    except RecursionError:
        raise ConfigError("", f"is nested more than {_DEPTH_MAX} deep") from None
    except ValueError as error:
        raise ConfigError("", str(error) + _pasting_advice(text)) from None
    _check_size(document)
    return document


def line_of(text: str, key: str) -> int | None:
    """Where a key such as `routes[2].pipeline` is in YAML or JSON text, or the nearest one around it."""
    is_json = text.lstrip().startswith(("{", "/"))
    return line_in_yaml(_without_comments(text).replace("\t", " ") if is_json else text, key)


def _pasting_advice(text: str) -> str:
    """For what comes along when a config is copied from a web page or a word processor."""
    for pattern, advice in _PASTED:
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            return f"; line {line} has {advice}"
    return ""


def _parse_json(text: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise ValueError(f"the key {key!r} is given twice")
            members[key] = value
        return members

    try:
        return json.loads(_without_comments(text), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        around = error.doc[: error.pos].rstrip()[-1:] + error.doc[error.pos : error.pos + 1]
        cause = "JSON allows no comma before a closing bracket" if around in (",}", ",]") else error.msg
        raise ValueError(f"line {error.lineno}, column {error.colno}: {cause}") from None


def _without_comments(text: str) -> str:
    """Comments turn into spaces, so that lines and columns stay as they are."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _parse_yaml(text: str) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return _parse_json(text)
        except ValueError:
            pass  # YAML's flow style starts the same way
    return parse_yaml(text)


def _check_size(document: Any) -> None:
    level = [document]
    seen = 0
    for _ in range(_DEPTH_MAX):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                below.extend(value.values() if isinstance(value, dict) else value)
                if seen + len(below) > _VALUES_MAX:
                    raise ConfigError("", f"holds more than {_VALUES_MAX} values")
        if not below:
            return
        seen += len(below)
        level = below
    raise ConfigError("", f"is nested more than {_DEPTH_MAX} deep")
