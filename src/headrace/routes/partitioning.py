"""How a cluster splits a route: messages that could share any stage's state go to the same partition."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from headrace.broker.message import Message
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.plan import RoutePlan
from headrace.routes.resumption import REDRIVEN, resumption_of
from headrace.routes.scripts.config import ScriptConfig
from headrace.routes.stages.config import StageConfig
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.sharding import shard_key

_DEVICE: Final = "identity.device"
_LEAVE_THE_MESSAGE_AS_IT_IS: Final = ("filter", "sample", "deadband", "dedupe", "alarm")
_KEYED_BY_THE_ROUTE: Final = ("sample", "aggregate", "deadband", "python", "alarm")


class Partitioner:
    def __init__(self, plan: RoutePlan, count: int, pinned: bool = False) -> None:
        """A route that is `pinned` came from one server with its state, all of which is in partition 0."""
        self._decoder = plan.decoder
        self._count = count
        self._key_of = None if pinned else _splitting_key(plan)
        self._only = 0 if pinned else zlib.crc32(plan.name.encode()) % count

    def of(self, message: Message) -> int:
        if self._key_of is None:
            return self._only
        try:
            resumption = resumption_of(message) if message.via == REDRIVEN else None
            if resumption is not None and resumption.partition is not None:
                # A redriven message may no longer have its partition key.
                return resumption.partition % self._count
            key = self._key_of(self._decoder.item(message))
        except Unprocessable:  # any partition can make its dead letter
            key = message.topic
        return zlib.crc32(key.encode(errors="replace")) % self._count


def _splitting_key(plan: RoutePlan) -> Callable[[Item], str] | None:
    """None for a route that must stay in one partition."""
    config = plan.config
    if config.pipeline and config.pipeline[-1].sparkplug_command is not None:
        return None  # a command needs the aliases from its node's birth
    if config.partition_by is not None:
        return Key(config.partition_by).of
    keys: set[str | None] = set()
    body_is_new = identity_is_new = keyed_on_new_body = False
    for stage in config.pipeline:
        for key in _state_keys(stage, plan.context.key.text):
            if identity_is_new or (stage.dedupe is not None and key != _DEVICE):
                return None  # partitioning by message id would reorder a device's messages
            keys.add(key)
            keyed_on_new_body |= body_is_new
        body_is_new |= stage.kind not in _LEAVE_THE_MESSAGE_AS_IT_IS
        identity_is_new |= isinstance(stage.script, ScriptConfig) and stage.script.output is not None
    if isinstance(plan.output, TwinMapping) and not keys and not body_is_new:
        return partial(_device_or_twin, plan.output)
    by_device = keys <= {None, _DEVICE}
    if config.pipeline and config.pipeline[0].sparkplug is not None:
        return _edge_node if by_device else None
    if by_device:
        return _device if _DEVICE in keys else _device_or_topic
    if len(keys) == 1 and not keyed_on_new_body and config.decode in ("auto", "cbor", "text"):
        # In the other formats, one message may hold parts of many keys.
        return Key(keys.pop()).of
    return None


def _state_keys(stage: StageConfig, route_key: str | None) -> list[str | None]:
    """The key of the stage's state, if it has any. None is the default key."""
    settings = getattr(stage, stage.kind)
    if stage.kind in _KEYED_BY_THE_ROUTE:
        return [getattr(settings, "by", None) or route_key]
    if isinstance(settings, ScriptConfig) and settings.state is not None:
        return [settings.state.by or route_key]
    if stage.dedupe is not None or (isinstance(settings, ScriptConfig) and settings.inputs):
        return [settings.by]
    return []


def _device(item: Item) -> str:
    return item.device() or ""


def _device_or_topic(item: Item) -> str:
    device = item.device()
    return item.topic if device is None else device


def _device_or_twin(mapping: TwinMapping, item: Item) -> str:
    """So that a reading arrives in the shard that holds its twin."""
    if item.parts is None and item.device() is None:
        with suppress(ValueError):  # such as text that no id can hold; the route makes its dead letter
            return shard_key(mapping.twin(item).id)
    return _device_or_topic(item)


def _edge_node(item: Item) -> str:
    """The group and node of a topic `spBv1.0/group/type/node/device`."""
    return "/".join(item.topic.split("/")[1:4:2])
