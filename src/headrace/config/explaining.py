"""Turns a validation error into the key at fault, the cause and, where it can, the remedy."""

import copy
import difflib
import functools
import operator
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


def explain(error: msgspec.ValidationError, schema: type, data: Any, written: Any = None) -> ConfigError:
    """`written` is `data` as its author wrote it, if that differs: no secret that was filled in is shown."""
    document = data if written is None else written
    cause, _, place = str(error).partition(" - at `")
    path = place.rstrip("`").rpartition("$")[2] + ("[...]" if place.startswith("key`") else "")
    steps = _steps(path, str(error), schema, data)
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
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
    if place.startswith("key`"):
        return ConfigError(
            key, f"this name is not allowed; {cause[0].lower()}{cause[1:].replace('`str`', 'text')}"
        )
    if cause.startswith("Expected `"):
        expected = re.sub(r"`([^`]*)`", _in_words, cause.partition(", got `")[0].removeprefix("Expected "))
        return ConfigError(key, f"expected {expected}, got {_shown(document, steps)}")
    return ConfigError(key, cause)


def _steps(path: str, failure: str, schema: type, data: Any) -> list[Any]:
    """msgspec writes `[...]` for a key that the user chose. It is found by validating each key alone."""
    steps: list[Any] = []
    for name, index in re.findall(r"([^.\[\]]+)|\[(\d+|\.{3})\]", path):
        if index != "...":
            steps.append(name or int(index))
            continue
        for candidate in _at(data, steps) or ():
            if _failure(narrowed := _with_only(data, steps, candidate), schema) == failure:
                steps.append(candidate)
                data = narrowed
                break
        else:
            break
    return steps


def _at(data: Any, steps: list[Any]) -> Any:
    try:
        return functools.reduce(operator.getitem, steps, data)
    except (LookupError, TypeError):
        return None


def _with_only(data: Any, steps: list[Any], name: str) -> Any:
    """A copy in which the block at `steps` has no other key than `name`."""
    if not steps:
        return {name: data[name]}
    narrowed = copy.copy(data)
    narrowed[steps[0]] = _with_only(data[steps[0]], steps[1:], name)
    return narrowed


def _failure(data: Any, schema: type) -> str | None:
    try:
        msgspec.convert(data, schema)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _in_words(types: re.Match[str]) -> str:
    return " or ".join(_TYPE_WORDS.get(name, name) for name in types[1].split(" | ") if name != "null")


def _suggest(given: str, known: list[str]) -> str:
    close = difflib.get_close_matches(given, known, 1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(dict.fromkeys(known))}"


def _shown(document: Any, steps: list[Any]) -> str:
    for step in steps:
        if not isinstance(document, dict | list):
            return "something else"
        if isinstance(document, list) and not isinstance(step, int):
            return "something else"
        document = document.get(step) if isinstance(document, dict) else document[step]
    if isinstance(document, dict | list):
        return _TYPE_WORDS["object" if isinstance(document, dict) else "array"]
    if steps and re.search("password|secret|token|authorization", str(steps[-1]), re.IGNORECASE):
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
