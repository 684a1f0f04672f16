"""Runs the sources. They start after the routes, so that their last readings are still routed at a stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.server.stored_sources import StoredSources


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    stored = parts.stored_sources = StoredSources(parts)
    parts.on_ready.append(stored.start)
    parts.reloaders.append(stored.prepare_reload)
    reviewing = asyncio.create_task(stored.keep_reviewing())
    try:
        with parts.stalls.watching("source", parts.sources.down):
            yield
    finally:
        reviewing.cancel()
        await parts.sources.stop()
