"""Names the work that a stack of Python frames is doing, in an operator's words."""

import gc
import sys
import threading
from types import FrameType
from typing import Final, NamedTuple


class Cause(NamedTuple):
    name: str
    place: str = ""


COLLECTION: Final = Cause("garbage collection")
BUSY_MACHINE: Final = Cause("busy machine")

_IMPORT: Final = "import"
# Compiled modules have no frames. They are the ones that handle messages and requests.
_TRAFFIC: Final = "messages and requests"
# By the start of a module's name. The first of these that is anywhere in the stack names it.
_NAMES: Final = (
    ("headrace.routes.scripts.", "script"),
    ("headrace.storage.sqlite.checkpoints", "checkpoint"),
    ("headrace.storage.sqlite.disk_space", "disk and memory upkeep"),
    ("headrace.server.resources", "disk and memory upkeep"),
    ("headrace.server.reloading", "config reload"),
    ("headrace.config.", "config reload"),
    ("headrace.twins.history.maintenance", "history flush"),
    ("headrace.twins.subscriptions.", "notifications"),
    ("headrace.twins.write.apply", _TRAFFIC),  # a write passes through history and the queries' columns
    ("headrace.twins.history.", "history query"),
    ("headrace.twins.query.", "query"),
    ("headrace.twins.write.journal_maintenance", "cache flush"),
    ("headrace.wires.http_client", "notifications"),
    ("headrace.twins.alarms.", "alarms"),
    ("headrace.sinks.", "sink"),
    ("headrace.api.management.", "management API"),
    ("headrace.storage.", "store"),
    ("headrace.cluster.", "cluster"),
)
_WAITING_MODULES: Final = ("threading", "queue", "selectors", "concurrent.futures.thread")


def of_frame(frame: FrameType | None) -> Cause:
    if frame is not None and frame.f_lineno == frame.f_code.co_firstlineno:
        frame = frame.f_back  # it has only just been called, so the time was its caller's
    stack: list[FrameType] = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    modules = [_module(each) for each in stack]
    if "importlib._bootstrap" in modules:
        imported = [each.f_locals.get("name") for each in stack if each.f_code.co_name == "_find_and_load"]
        return Cause(_IMPORT, str(imported[-1]) if imported else "")
    name = next((name for start, name in _NAMES if any(each.startswith(start) for each in modules)), _TRAFFIC)
    # A user's own function says more than our call of it, and a library's says less.
    own = (each for each in stack if name == "script" or _module(each).startswith("headrace."))
    place = next(own, None)
    if place is None or _module(place).startswith("headrace.cli."):
        return Cause(name)
    line = place.f_lineno or place.f_code.co_firstlineno
    return Cause(name, f"{_module(place)}.{place.f_code.co_name}, line {line}")


def of_other_threads() -> Cause | None:
    """The work of a thread that is not waiting for any."""
    # On Python 3.11, a collection inside this call can deadlock with a thread that starts or ends.
    was_enabled = gc.isenabled()
    gc.disable()
    frames = sys._current_frames()
    if was_enabled:
        gc.enable()
    # With our own frame it would be a cycle, which keeps every thread's variables until a collection.
    del frames[threading.get_ident()]
    for frame in frames.values():
        if _module(frame) not in _WAITING_MODULES:
            return of_frame(frame)
    return None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))
