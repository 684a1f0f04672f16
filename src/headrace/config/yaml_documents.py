"""YAML 1.2, in which `off` and `NO` are text, and where in such a document a key is."""

import io
import re
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

_TAG = "tag:yaml.org,2002:"


class _JsonConstructor(SafeConstructor):
    """Builds only what JSON could hold, so keys and dates are text."""

    def flatten_mapping(self, node: Any) -> None:
        if getattr(node, "merge", None) is not None:
            return  # it was reached before, through an alias
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                problem = "a key must be text; put quotes around text that starts with { or ["
                raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen:  # the library's own message shows both values, which may be secrets
                problem = f"the key {key.value!r} is given twice"
                raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
        super().flatten_mapping(node)


for _name in ("timestamp", "value"):
    _JsonConstructor.add_constructor(_TAG + _name, SafeConstructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        return self.represent_scalar(_TAG + "str", text, style="|" if "\n" in text else None)

    def represent_items(self, items: list[Any]) -> Any:
        is_flat = not any(isinstance(each, dict | list) for each in items)
        return self.represent_sequence(_TAG + "seq", items, flow_style=is_flat)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(list, _Representer.represent_items)


def parse_yaml(text: str) -> Any:
    """Raises `ValueError`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _JsonConstructor
    try:
        return yaml.load(_untabbed(text))
    except MarkedYAMLError as error:
        mark = error.problem_mark
        place = "" if mark is None else f"line {mark.line + 1}, column {mark.column + 1}: "
        advice = "; indent with spaces alone, or with tabs alone" if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{place}{error.problem}{advice}") from None
    except (YAMLError, AssertionError) as error:  # it asserts the version that a %YAML line names
        position = getattr(error, "position", None)
        place = "" if position is None else f"line {len(_untabbed(text)[: position + 1].splitlines())}: "
        raise ValueError(place + str(error).splitlines()[0]) from None


def render_yaml(document: Any) -> str:
    """In the order of its keys, with short lists on one line and scripts as blocks."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output, yaml.width = False, False, 4096  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(document, text)
    return text.getvalue()


def line_in_yaml(text: str, key: str) -> int | None:
    try:
        node = YAML(typ="safe", pure=True).compose(_untabbed(text))
    except (YAMLError, RecursionError):
        return None
    line = None
    rest = "." + key
    while True:
        if isinstance(node, SequenceNode):
            members = [(f"[{index}]", item, item) for index, item in enumerate(node.value)]
        elif isinstance(node, MappingNode):
            members = [(f".{name.value}", name, value) for name, value in node.value]
        else:
            return line
        # A key may hold dots itself, as `linger.ms` does, so the longest that fits is taken.
        fitting = [each for each in members if (rest + ".").startswith((each[0] + ".", each[0] + "["))]
        if not fitting:
            return line
        step, marked, node = max(fitting, key=lambda each: len(each[0]))
        line, rest = marked.start_mark.line + 1, rest[len(step) :]


def _untabbed(text: str) -> str:
    """YAML forbids tabs in indents, but a file that is indented by tabs alone has only one meaning."""
    text = re.sub(r"(?m)[ \t]+$", "", text) if "\t" in text else text
    if re.search(r"(?m)^ +[^ #]", text):
        return text
    return re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
