"""Reads YAML, JSON or TOML as editors really save it, into plain data."""

import codecs
import json
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml

from headrace.core.settings import ConfigError

FILE_BYTES_MAX = 8 << 20
_DEPTH_MAX = 64
_VALUES_MAX = 1_000_000  # YAML aliases let a small file stand for a huge document

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PASTED = (
    ("(?m)^```", "a Markdown fence: remove it"),
    ("[\u00a0\u202f\u200b]", "a no-break or zero-width space: type a plain one"),
    ("[\u201c\u201d\u2018\u2019]", "a curly quote: type a straight one"),
)


class _Yaml12(yaml.SafeLoader):
    """YAML 1.1 would read `off` and `NO` as false, `12:30` as 750 and `010` as 8."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)|0x[0-9a-fA-F]+", list("-+0123456789")),
    (
        "float",
        r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+",
        list("-+.0123456789"),
    ),
    ("merge", "<<", ["<"]),
):
    _Yaml12.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), _first)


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
    return re.sub(r"\r+\n?", "\n", _decode(data)).lstrip("\ufeff").rstrip("\x1a\x00")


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
    try:
        node = yaml.compose(_untabbed(text), _Yaml12)
    except (yaml.YAMLError, RecursionError):
        return None
    line = None
    for name, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", key):
        if index and isinstance(node, yaml.SequenceNode) and int(index) < len(node.value):
            node = marked = node.value[int(index)]
        elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == name]):
            marked, node = pairs[0]
        else:
            break
        line = marked.start_mark.line + 1
    return line


def _pasting_advice(text: str) -> str:
    """For what comes along when a config is copied from a web page or a word processor."""
    for pattern, advice in _PASTED:
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            return f"; line {line} has {advice}"
    return ""


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\x00" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    for candidate in [encoding] if encoding else ["utf-8", "cp1252"]:
        try:
            return data.decode(candidate)
        except UnicodeDecodeError:
            continue
    raise ConfigError("", "is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")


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
    try:
        return yaml.load(_untabbed(text), _Yaml12)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = "" if mark is None else f"line {mark.line + 1}, column {mark.column + 1}: "
        advice = "; indent with spaces alone, or with tabs alone" if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{place}{error.problem}{advice}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def _untabbed(text: str) -> str:
    """YAML forbids tabs in indents, but a file that is indented by tabs alone has only one meaning."""
    text = re.sub(r"(?m)[ \t]+$", "", text) if "\t" in text else text
    if re.search(r"(?m)^ +[^ #]", text):
        return text
    return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)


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
