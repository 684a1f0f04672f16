"""The AMQP listener."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.session import AmqpSession


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    config = parts.config.amqp
    cache = DecodeCache()
    parts.listeners.add("amqp", lambda link: AmqpSession(link, config, parts.broker, parts.logins, cache))
    yield
