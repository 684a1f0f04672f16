"""Runs the roll-ups, in the process that has the twins."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from headrace.server.parts import Parts
from headrace.twins.rollups.service import Rollups, StartRollup


@contextmanager
def running(parts: Parts, start: StartRollup) -> Iterator[None]:
    rollups = Rollups(parts.twins.entities, parts.gate, start)
    rollups.configure(parts.config.rollups)
    parts.reloaders.append(lambda new: partial(rollups.configure, new.config.rollups))
    try:
        yield
    finally:
        rollups.configure([])
