"""A manifest's paths as bytes. Those inside the data folder are relative to it, so that it can be moved."""

import os
from pathlib import Path


def pack_paths(paths: list[Path], folder: Path) -> bytes:
    return b"\0".join(bytes(at.relative_to(folder) if at.is_relative_to(folder) else at) for at in paths)


def unpack_paths(packed: bytes, folder: Path) -> list[Path]:
    return [folder / os.fsdecode(path) for path in packed.split(b"\0")]
