"""The record of which file holds which offsets. A change joins the next commit."""

from pathlib import Path
from typing import NamedTuple, Protocol


class ManifestEntry(NamedTuple):
    number: int
    paths: list[Path]
    is_sealed: bool  # its files are whole and synced, and the sink's cursor has passed their records


class SinkManifest(Protocol):
    def next_number(self) -> int:
        """From 0, across all sinks, so that two sinks can share a folder."""

    def opened(self, sink: str, number: int, paths: list[Path], first_offset: int) -> None: ...

    def sealed(self, number: int, paths: list[Path], end_offset: int) -> None: ...

    def revealed(self, number: int) -> None: ...

    def forget(self, number: int) -> None: ...

    def unfinished(self, sink: str) -> list[ManifestEntry]:
        """Those that are not yet revealed."""

    def sinks_with_unfinished(self) -> list[str]: ...

    def finished(self, sink: str) -> list[ManifestEntry]:
        """The oldest first."""
