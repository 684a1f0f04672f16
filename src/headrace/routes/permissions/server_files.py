"""The files on the server that a route's stages are read from."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

from headrace.routes.config import RouteConfig
from headrace.routes.scripts.config import ScriptFile


def script_files(route: RouteConfig) -> Iterator[tuple[str, str]]:
    """Each script file, with the config key that names it."""
    for index, stage in enumerate(route.pipeline):
        scripted = stage.filter or stage.alarm
        script = stage.script if scripted is None else scripted.script
        if isinstance(script, ScriptFile) and script.file is not None:
            yield f"pipeline[{index}].{stage.kind}{'.script' if scripted else ''}.file", script.file


def checksums(route: RouteConfig, scripts_dir: Path) -> dict[str, int]:
    """The current checksums of its scripts and Python modules, by their names in `scripts_dir`."""
    names = [name for _, name in script_files(route)]
    for stage in route.pipeline:
        if stage.python is not None:
            function = stage.python if isinstance(stage.python, str) else stage.python.function
            names.append(function.partition(":")[0].replace(".", "/") + ".py")
    found = {}
    for name in names:
        with contextlib.suppress(OSError):  # a module may be an installed one
            found[name] = zlib.crc32((scripts_dir / name).read_bytes())
    return found
