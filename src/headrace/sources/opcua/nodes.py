"""Finds the variables that a source names or browses, with their units."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from asyncua import Client, ua

from headrace.sources.config import SIGNALS_MAX
from headrace.sources.driver import LinkDown
from headrace.sources.opcua.config import NODE_ID

NODES_PER_REQUEST: Final = 200  # small controllers refuse more than a few hundred

_DEPTH_MAX: Final = 32
_NAMES_SHOWN_MAX: Final = 10
_NOT_IN_NAMES: Final = re.compile(r"\W+")
_HAS_PROPERTY: Final = ua.NodeId(ua.ObjectIds.HasProperty)
_SERVER: Final = ua.NodeId(ua.ObjectIds.Server)
_ROOT: Final = ua.NodeId(ua.ObjectIds.RootFolder)
_UNECE: Final = "http://www.opcfoundation.org/UA/units/un/cefact"


class NodeNotFound(Exception):
    """The text says what is missing."""


@dataclass
class Variable:
    id: str
    node: ua.NodeId
    unit: str | None = None
    has_history: bool = False


class AddressSpace:
    def __init__(self, client: Client, namespaces: list[str]) -> None:
        self._session = client.uaclient
        self._namespaces = namespaces
        self._children_by_path: dict[ua.NodeId, list[ua.ReferenceDescription]] = {}

    async def find(self, text: str) -> ua.NodeId:
        """By its node id, or by the names on its path from the root. Raises `NodeNotFound`."""
        if NODE_ID.fullmatch(text):
            return self._parsed(text)
        node, names = _ROOT, text.strip("/").split("/")
        for depth, name in enumerate(names):
            if node not in self._children_by_path:
                [self._children_by_path[node]] = await self._children([node])
            children = {child.BrowseName.Name: child for child in self._children_by_path[node]}
            if name not in children:
                others = ", ".join(str(each) for each in list(children)[:_NAMES_SHOWN_MAX]) or "nothing"
                raise NodeNotFound(
                    f"{'/'.join(names[:depth]) or 'the root'} has no {name!r}; it has {others}"
                )
            node = _plain(children[name].NodeId)
        return node

    def text_of(self, node: ua.NodeId) -> str:
        """With the namespace's URI, since its index may change when the server restarts."""
        if not 0 < node.NamespaceIndex < len(self._namespaces):
            return str(node.to_string())
        uri = self._namespaces[node.NamespaceIndex].replace("%", "%25").replace(";", "%3B")
        return f"nsu={uri};{node.to_string().partition(';')[2]}"

    async def variables_under(self, top: ua.NodeId) -> list[Variable]:
        """Each is named by its path from `top`, as in `Motor_Speed`."""
        found: list[Variable] = []
        seen, level = {top, _SERVER}, [(top, "")]
        for _ in range(_DEPTH_MAX):
            parents, level = level, []
            children_of = await self._children([node for node, _ in parents])
            for (_, prefix), children in zip(parents, children_of, strict=True):
                for child in children:
                    node = _plain(child.NodeId)
                    if node not in seen and child.ReferenceTypeId != _HAS_PROPERTY:
                        seen.add(node)
                        name = prefix + _NOT_IN_NAMES.sub("_", child.BrowseName.Name or "").strip("_")
                        level.append((node, f"{name}_"))
                        if child.NodeClass == ua.NodeClass.Variable:
                            found.append(Variable(name, node))
            if len(seen) > 2 * SIGNALS_MAX or len(found) > SIGNALS_MAX:
                raise LinkDown(f"`browse` finds over {SIGNALS_MAX} nodes; name a smaller part of the server")
        return self._with_distinct_ids(found)

    async def describe(self, variables: Sequence[Variable]) -> None:
        """Fill in what the server knows of each: its unit, unless it has one, and whether it has history."""
        nodes = [variable.node for variable in variables]
        levels = await self.read(nodes, ua.AttributeIds.AccessLevel)
        historizing = await self.read(nodes, ua.AttributeIds.Historizing)
        for variable, level, keeps in zip(variables, levels, historizing, strict=True):
            variable.has_history = bool(
                keeps or (isinstance(level, int) and level & 1 << ua.AccessLevel.HistoryRead)
            )
        with_units = [
            (variable, _plain(child.NodeId))
            for variable, children in zip(variables, await self._children(nodes), strict=True)
            for child in children
            if child.BrowseName.Name == "EngineeringUnits" and variable.unit is None
        ]
        units = await self.read([node for _, node in with_units], ua.AttributeIds.Value)
        for (variable, _), unit in zip(with_units, units, strict=True):
            variable.unit = _unit_code(unit)

    async def read(self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds) -> list[object]:
        return [None if each is None else each.Value for each in await self.read_variants(nodes, attribute)]

    async def read_variants(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds
    ) -> list[ua.Variant | None]:
        values: list[ua.Variant | None] = []
        for start in range(0, len(nodes), NODES_PER_REQUEST):
            answers = await self._session.read_attributes(
                list(nodes[start : start + NODES_PER_REQUEST]), attribute
            )
            values += [answer.Value for answer in answers]
        return values

    def _with_distinct_ids(self, variables: list[Variable]) -> list[Variable]:
        """All that would share a name get their node's id, so none inherits another's history."""
        counts = Counter(variable.id for variable in variables)
        for variable in variables:
            if counts[variable.id] > 1 or not variable.id:
                variable.id += f"_{zlib.crc32(self.text_of(variable.node).encode()):08x}"
        return variables

    def _parsed(self, text: str) -> ua.NodeId:
        if text.startswith("nsu="):
            uri, _, identifier = text.removeprefix("nsu=").partition(";")
            if unquote(uri) not in self._namespaces:
                raise NodeNotFound(f"the server has no namespace {uri}")
            text = f"ns={self._namespaces.index(unquote(uri))};{identifier}"
        prefix, is_text, name = text.partition(";s=")
        try:  # asyncua would cut a name at its first semicolon
            return ua.NodeId(name, int(prefix[3:])) if is_text else ua.NodeId.from_string(text)
        except (ua.UaError, ValueError):
            raise NodeNotFound(f"{text} is no node id") from None

    async def _children(self, nodes: Sequence[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
        children = []
        for start in range(0, len(nodes), NODES_PER_REQUEST):
            asked = [_children_of(node) for node in nodes[start : start + NODES_PER_REQUEST]]
            results = await self._session.browse(ua.BrowseParameters(NodesToBrowse=asked))
            for description, result in zip(asked, results, strict=True):
                children.append(await self._all_pages(result))
                if result.StatusCode.value == ua.StatusCodes.BadNoContinuationPoints:
                    [alone] = await self._session.browse(ua.BrowseParameters(NodesToBrowse=[description]))
                    children[-1] = await self._all_pages(alone)
        return children

    async def _all_pages(self, result: ua.BrowseResult) -> list[ua.ReferenceDescription]:
        references = list(result.References or ())
        while result.ContinuationPoint and len(references) <= SIGNALS_MAX:
            more = ua.BrowseNextParameters(False, [result.ContinuationPoint])
            [result] = await self._session.browse_next(more)
            references += result.References or ()
        return references


def _children_of(node: ua.NodeId) -> ua.BrowseDescription:
    return ua.BrowseDescription(
        node,
        ua.BrowseDirection.Forward,
        ua.NodeId(ua.ObjectIds.HierarchicalReferences),
        IncludeSubtypes=True,
        NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
        ResultMask=ua.BrowseResultMask.All,
    )


def _plain(node: ua.NodeId) -> ua.NodeId:
    return ua.NodeId(node.Identifier, node.NamespaceIndex)


def _unit_code(unit: object) -> str | None:
    """OPC UA Part 8, 5.6.3: a UnitId is the characters of the UN/CEFACT code, one in each byte."""
    if not isinstance(unit, ua.EUInformation) or unit.NamespaceUri != _UNECE or unit.UnitId <= 0:
        return None
    code = unit.UnitId.to_bytes(4).lstrip(b"\0")
    return code.decode() if code.isalnum() else None
