"""The part of the config that all brokers take from the home broker's node, so that it changes at once."""

import dataclasses
from typing import Final

import msgspec
from msgspec import structs

from headrace.broker.config import BrokerConfig
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.sinks.config import StreamConfig
from headrace.wires.mqtt.config import BridgeConfig

VALUE: Final = "settings"


class _Blocks(msgspec.Struct):
    broker: BrokerConfig
    streams: list[StreamConfig]
    bridges: list[BridgeConfig]


def encode(config: Config) -> bytes:
    return msgspec.json.encode(_Blocks(config.broker, config.streams, config.bridges))


def laid_over(loaded: Loaded, encoded: bytes) -> Loaded:
    blocks = structs.asdict(msgspec.json.decode(encoded, type=_Blocks))
    return dataclasses.replace(loaded, config=structs.replace(loaded.config, **blocks))
