"""Runs the roll-ups, in the process that has the twins."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from headrace.server.parts import Parts
from headrace.twins.rollups.service import Rollups


@contextmanager
def running(parts: Parts) -> Iterator[None]:
    rollups = Rollups(parts.twins.entities, parts.gate)
    rollups.configure(parts.config.rollups)
    parts.reloaders.append(lambda new: partial(rollups.configure, new.config.rollups))
    try:
        yield
    finally:
        rollups.configure([])
