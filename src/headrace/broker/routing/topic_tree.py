"""Matches a topic against many patterns, in time that does not grow with their number."""

from typing import Final

from headrace.broker.routing.binding import Binding
from headrace.broker.routing.keys import swap_separators

# No level can hold a slash, so these stand for the wildcards without shadowing any literal.
_ONE: Final = "/one"
_ANY: Final = "/any"


class _Node:
    __slots__ = ("any", "bindings", "children", "one", "repeats")

    def __init__(self, repeats: bool) -> None:
        self.children: dict[str, _Node] = {}
        self.one: _Node | None = None
        self.any: _Node | None = None
        self.repeats = repeats  # the node is a `#`, and so matches further levels itself
        self.bindings: dict[Binding, None] = {}

    def child(self, level: str) -> "_Node | None":
        if level == _ONE:
            return self.one
        return self.any if level == _ANY else self.children.get(level)

    def set_child(self, level: str, node: "_Node | None") -> None:
        if level == _ONE:
            self.one = node
        elif level == _ANY:
            self.any = node
        elif node is None:
            del self.children[level]
        else:
            self.children[level] = node

    def is_leaf(self) -> bool:
        return not self.children and self.one is None and self.any is None


class TopicTree:
    def __init__(self) -> None:
        self._root = _Node(False)

    def add(self, binding: Binding) -> None:
        node = self._root
        for level in _pattern(binding):
            child = node.child(level)
            if child is None:
                child = _Node(level == _ANY)
                node.set_child(level, child)
            node = child
        node.bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        levels = _pattern(binding)
        path = [self._root]
        for level in levels:
            child = path[-1].child(level)
            assert child is not None
            path.append(child)
        del path[-1].bindings[binding]
        while levels and path[-1].is_leaf() and not path[-1].bindings:
            path.pop()
            path[-1].set_child(levels.pop(), None)

    def match(self, topic: str) -> list[Binding]:
        reached: list[_Node] = []
        _enter(self._root, reached)
        if topic:
            for level in topic.split("/"):
                reached = _step(reached, level)
                if not reached:
                    return []
        is_system = topic.startswith("$")
        matched: list[Binding] = []
        for node in reached:
            for binding in node.bindings:
                if not (is_system and binding.is_filter and binding.key[:1] in "+#"):  # MQTT-4.7.2-1
                    matched.append(binding)
        return matched


def _pattern(binding: Binding) -> list[str]:
    if not binding.key:
        return []
    one = "+" if binding.is_filter else "*"
    text = binding.key if binding.is_filter else swap_separators(binding.key)
    return [_ONE if level == one else _ANY if level == "#" else level for level in text.split("/")]


def _step(reached: list[_Node], level: str) -> list[_Node]:
    following: list[_Node] = []
    may_repeat = False
    for node in reached:
        if node.repeats:
            _enter(node, following)
            may_repeat = True
        child = node.children.get(level)
        if child is not None:
            _enter(child, following)
        one = node.one
        if one is not None:
            _enter(one, following)
    # A `#` in the middle reaches a node by many paths. Keeping each once avoids exponential work.
    return list(dict.fromkeys(following)) if may_repeat and len(following) > 1 else following


def _enter(start: _Node, reached: list[_Node]) -> None:
    node: _Node | None = start
    while node is not None:  # `#` also matches no level at all
        reached.append(node)
        node = node.any
