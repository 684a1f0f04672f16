"""The AMQP listeners."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from headrace.server.parts import Parts
from headrace.wires.amqp.config import AmqpConfig
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.session import AmqpSession
from headrace.wires.link import Link


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    cache = DecodeCache()

    def new_session(config: AmqpConfig, link: Link) -> AmqpSession:
        return AmqpSession(link, config, parts.broker, parts.logins, cache)

    for key, config in parts.config.amqp.by_key("amqp").items():
        parts.listeners.add(key, partial(new_session, config))
    yield
