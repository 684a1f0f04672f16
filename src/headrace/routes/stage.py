"""What a stage is, and what it is given."""

from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from headrace.core.clock import Clock
from headrace.routes.item import Item
from headrace.routes.keys import Key
from headrace.routes.paths import MISSING
from headrace.routes.site import Site
from headrace.routes.state import KeyedState, Pack, Unpack
from headrace.routes.values import as_text

_SHOWN_CHARS_MAX = 100


class Stage(Protocol):
    def process(self, item: Item, out: list[Item]) -> None:
        """Append what goes on to the next stage. To refuse `item`, raise before changing any state."""


@runtime_checkable
class HoldingStage(Stage, Protocol):
    """A stage that keeps messages back, as a window does."""

    tick_ms: int  # how often it wants `tick`

    def tick(self, now_ms: int, out: list[Item]) -> None:
        """Release what is due, given that every message received before `now_ms` has been processed."""

    def flush(self, out: list[Item], everything: bool) -> None:
        """Release what waits only for time to pass, or `everything` when the stage is being removed."""


class RouteContext:
    """What the stages and the target of one route share."""

    def __init__(
        self,
        route_id: str,
        site: Site,
        clock: Clock,
        filters: list[str],
        publish_topic: str | None,
        key: Key,
        script_engine: str,
        scripts_dir: Path,
        keys_max: int,
        key_idle_ms: int,
    ) -> None:
        self.id = route_id
        self.place = f"route {route_id}"  # its name in a trace
        self.site = site
        self.identity = site.identity(route_id)
        self.clock = clock
        self.filters = filters  # like `publish_topic`, with the site's variables filled in
        self.publish_topic = publish_topic
        self.key = key
        self.script_engine = script_engine
        self.scripts_dir = scripts_dir
        self.keys_max = keys_max
        self.key_idle_ms = key_idle_ms
        self.side_messages: list[tuple[str, bytes]] = []
        self.warnings: list[str] = []  # settings that are allowed, but are probably mistakes

    def publish(self, topic: str, payload: bytes) -> None:
        """Send a message on the local broker, whatever the target: at QoS 0, as Sparkplug asks."""
        self.side_messages.append((topic, payload))


class StageContext:
    """Building a stage has no effect outside it, since configs are also built just to check them."""

    def __init__(self, route: RouteContext, kind: str, fingerprint: str) -> None:
        self.route = route
        self.kind = kind
        self.place = kind  # its name in traces and dead letters, which a pipeline numbers
        self.fingerprint = fingerprint  # stays the same for as long as the stage's settings do
        self.tables: list[KeyedState[Any]] = []
        self.drops: dict[str, int] = {}
        self.entered = 0
        self.left = 0
        self.failed = 0

    def key(self, by: str | None) -> Key:
        return self.route.key if by is None else Key(by)

    def state(
        self,
        pack: Pack | None = None,
        unpack: Unpack | None = None,
        idle_min_ms: int | None = 0,
    ) -> KeyedState[Any]:
        """A durable table, which is filled after the stage is built and before its first message.

        A key goes once it has been idle for the route's `keyIdle` and for `idle_min_ms` (None: never).
        """
        idle_ms = None if idle_min_ms is None else max(idle_min_ms, self.route.key_idle_ms)
        name = f"{self.fingerprint}.{len(self.tables)}"
        self.tables.append(KeyedState(name, self.route.keys_max, idle_ms, pack, unpack))
        return self.tables[-1]

    def dropped(self, item: Item, reason: str, found: Any = MISSING) -> None:
        """Count a message that goes no further. `reason` is a label, so only a trace shows `found`."""
        self.drops[reason] = self.drops.get(reason, 0) + 1
        if item.trace is not None:
            detail = "" if found is MISSING else f"; it is {(as_text(found) or 'empty')[:_SHOWN_CHARS_MAX]}"
            item.trace.step(self.route.place, "dropped", f"{self.place}: {reason}{detail}")
