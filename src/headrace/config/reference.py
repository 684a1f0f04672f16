"""The config's JSON Schema and its reference page, both generated from the structs that check it."""

import json
from typing import Any, Final

import msgspec

from headrace.config.schema import WIRES, Config

Schema = dict[str, Any]

_SECRET_REFERENCE: Final = {
    "type": ["string", "object"],
    "propertyNames": {"enum": ["fromEnv", "fromFile"]},
    "minProperties": 1,
    "maxProperties": 1,
}
_TYPE_NAMES: Final = {"string": "text", "boolean": "true or false", "object": "block"}
_BOUNDS: Final = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_INTRODUCTION: Final = """\
# Config reference

<!-- Generated. Run: headrace config reference > docs/config.md -->

`headrace serve` reads the file given by `-c` or `HEADRACE_CONFIG`, or else `headrace.yaml`, `.yml`, `.toml`
or `.json` in the current folder. Flags override `HEADRACE_*` variables, which override the file.
An unknown key is an error. The file is UTF-8, UTF-16, UTF-32 or Windows-1252. A byte that does not fit
the rest is refused with its line.
YAML is version 1.2: `off`, `NO`, `12:30` and dates are text, and `010` is the number 10.

| To | Do |
|---|---|
| start from an example | `headrace init` |
| check a file | `headrace check headrace.yaml` |
| get completion in an editor | `headrace config schema > headrace.schema.json` |
| keep a secret out of the file | write `{fromEnv: NAME}` or `{fromFile: PATH}` in place of any text |
| set only a listener's address | write `mqtt: 0.0.0.0:1883` or `mqtt: off` in place of its block |

A duration is a number and a unit: `500ms`, `60s`, `5m`, `1h`, `7d`.
In a heading, `[]` is each item of a list and `*` is each name in a block.
"""


def json_schema() -> Schema:
    """With the short forms that the loader expands before the structs see them."""
    definitions = _allowing_secrets(msgspec.json.schema(Config)["$defs"])
    root = definitions.pop("Config")
    for key, member in root["properties"].items():
        short = [{"type": ["string", "integer"]}, {"const": False}] if key in WIRES else []
        root["properties"][key] = {
            "description": member["description"],
            "anyOf": [member, *short, {"type": "null"}],
        }
    meta = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {**meta, **root, "title": "Headrace's config", "$defs": definitions}


def reference_page() -> str:
    page = _ReferencePage(msgspec.json.schema(Config)["$defs"])
    return "\n".join([_INTRODUCTION, *page.section("Config", "")]).rstrip() + "\n"


def _allowing_secrets(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_allowing_secrets(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    changed = {key: _allowing_secrets(member) for key, member in schema.items()}
    return changed | _SECRET_REFERENCE if schema.get("type") == "string" else changed


class _ReferencePage:
    """A block that several keys take is described once, under the first."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._headings: dict[str, str] = {}
        self._tag = ""  # of the block whose table is being written

    def section(self, name: str, path: str) -> list[str]:
        block = self._definitions[name]
        self._tag = self._tag_of(name)
        below: list[tuple[str, str]] = []
        lines = [f"{'###' if '.' in path else '##'} {self._headings.get(name, 'Top level')}", ""]
        if path and block.get("description"):
            lines += [" ".join(block["description"].split()), ""]
        lines += ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, member in block["properties"].items():
            kind = self._type(member, f"{path}.{key}".lstrip("."), below)
            default = "required" if key in block.get("required", ()) else _default(member.get("default"))
            cells = [f"`{key}`", kind, default, member.get("description", "")]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        return [*lines, "", *(line for each in below for line in self.section(*each))]

    def _type(self, schema: Schema, path: str, below: list[tuple[str, str]]) -> str:
        if "$ref" in schema:
            return self._block(schema["$ref"].rpartition("/")[2], path, below)
        if "anyOf" in schema:
            kinds = (self._type(each, path, below) for each in schema["anyOf"] if each.get("type") != "null")
            return " or ".join(kinds)
        if "enum" in schema:
            return ", ".join(f"`{_spelt(value)}`" for value in schema["enum"] if value is not None)
        if schema.get("type") == "array":
            return (
                f"list of {self._type(schema['items'], path + '[]', below)}"
                if schema.get("items")
                else "list"
            )
        if isinstance(values := schema.get("additionalProperties"), dict):
            return f"names, each with {self._type(values, path + '.*', below)}"
        bounds = ", ".join(f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema)
        kind = schema.get("type", "any")
        return f"{_TYPE_NAMES.get(kind, kind)} {bounds}".strip()

    def _tag_of(self, name: str) -> str:
        tags = self._definitions[name]["properties"].get("type", {}).get("enum", [])
        return str(tags[0]) if len(tags) == 1 else ""

    def _block(self, name: str, path: str, below: list[tuple[str, str]]) -> str:
        tag = self._tag_of(name)
        if name not in self._headings:
            heading = f"`{path}`" + (f" of type {tag}" if tag else "")
            is_taken = heading in self._headings.values()  # by another type's block under the same key
            self._headings[name] = f"{heading} of type {self._tag}" if is_taken else heading
            below.append((name, path))
        anchor = "".join(each for each in self._headings[name].lower() if each.isalnum() or each in " -")
        return f"[{tag or 'block'}](#{anchor.replace(' ', '-')})"


def _default(value: Any) -> str:
    return "" if value in (None, "", [], (), {}) else f"`{_spelt(value)}`"


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
