"""Turns a validation error into the key at fault, the cause and, where it can, the remedy."""

import difflib
import re
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from headrace.core.settings import ConfigError

T = TypeVar("T")

_TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a block of keys",
    "null": "nothing",
}


def converted(data: Any, schema: type[T], key: str = "") -> T:
    """`key` is where `data` is in the file."""
    try:
        return msgspec.convert(data, schema)
    except msgspec.ValidationError as error:
        raise under(key, explain(error, schema, data)) from None


def under(key: str, error: ConfigError) -> ConfigError:
    return ConfigError(f"{key}.{error.key}".strip("."), error.cause)


def explain(error: msgspec.ValidationError, schema: type, document: Any) -> ConfigError:
    cause, _, place = str(error).partition(" - at `")
    key = place.rstrip("`").rpartition("$")[2].lstrip(".")
    steps = [int(index) if index else name for name, index in re.findall(r"(\.{3}|[^.\[\]]+)|\[(\d+)\]", key)]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        known = [
            field.encode_name for kind in _types_at(schema, steps) for field in getattr(kind, "fields", ())
        ]
        return ConfigError(f"{key}.{unknown[1]}".lstrip("."), f"unknown key; {_suggest(unknown[1], known)}")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return ConfigError(key, f"the key `{missing[1]}` is missing")
    if wrong := re.fullmatch(r"Invalid enum value (.*)", cause):
        choices = [str(value) for kind in _types_at(schema, steps) for value in getattr(kind, "values", ())]
        return ConfigError(key, f"{wrong[1]} is not allowed; {_suggest(wrong[1].strip(chr(39)), choices)}")
    if cause.startswith("Expected `"):
        expected = re.sub(r"`([^`]*)`", _in_words, cause.partition(", got `")[0].removeprefix("Expected "))
        return ConfigError(key, f"expected {expected}, got {_shown(document, steps)}")
    return ConfigError(key, cause)


def _in_words(types: re.Match[str]) -> str:
    return " or ".join(_TYPE_WORDS.get(name, name) for name in types[1].split(" | ") if name != "null")


def _suggest(given: str, known: list[str]) -> str:
    close = difflib.get_close_matches(given, known, 1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(dict.fromkeys(known))}"


def _shown(document: Any, steps: list[Any]) -> str:
    for step in steps:
        if not isinstance(document, dict | list) or step == "...":
            return "something else"
        if isinstance(document, list) and not isinstance(step, int):
            return "something else"
        document = document.get(step) if isinstance(document, dict) else document[step]
    if isinstance(document, dict | list):
        return _TYPE_WORDS["object" if isinstance(document, dict) else "array"]
    if steps and re.search("password|secret|token", str(steps[-1]), re.IGNORECASE):
        return "something else"
    return "nothing" if document is None else repr(document)[:60]


def _types_at(schema: type, steps: list[Any]) -> list[inspect.Type]:
    kinds = _alternatives(inspect.type_info(schema))
    for step in steps:
        below: list[inspect.Type] = []
        for kind in kinds:
            if isinstance(kind, inspect.StructType):
                below += [field.type for field in kind.fields if field.encode_name == step]
            elif isinstance(kind, inspect.CollectionType):
                below.append(kind.item_type)
            elif isinstance(kind, inspect.DictType):
                below.append(kind.value_type)
        kinds = [each for kind in below for each in _alternatives(kind)]
    return kinds


def _alternatives(kind: inspect.Type) -> list[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        return _alternatives(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [each for option in kind.types for each in _alternatives(option)]
    return [kind]
