"""What a stage is, and what it is given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from headrace.core.clock import Clock
from headrace.core.gate import Action
from headrace.routes.edgecommons.site import Site
from headrace.routes.items.controllers import Controllers
from headrace.routes.items.item import Item
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import MISSING
from headrace.routes.items.samples import inherit
from headrace.routes.items.values import as_text
from headrace.routes.lookup.reads import TwinReads
from headrace.routes.persistence.state import KeyedState, Pack, Unpack, default_keys_max
from headrace.routes.persistence.timers import OnTimer, Timers, TimerSource
from headrace.routes.targets.config import TwinConfig
from headrace.twins.alarms.life_cycle import Transition

_SHOWN_CHARS_MAX = 100
_CACHE_IDLE_MS = 86_400_000


class KeyLimits(NamedTuple):
    """None stands for the default, which depends on the stage."""

    count_max: int | None
    idle_ms: int | None
    evicts: bool  # whether a full table may evict even state that results depend on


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
        key: str | None,
        script_engine: str,
        scripts_dir: Path,
        key_limits: KeyLimits,
        is_edgecommons: bool,
        namespace: str,
        twin_config: TwinConfig,
        twin_reads: TwinReads,
    ) -> None:
        self.id = route_id
        self.place = f"route {route_id}"  # its name in a trace
        self.site = site
        self.identity = site.identity(route_id)
        self.clock = clock
        self.filters = filters  # like `publish_topic`, with the site's variables filled in
        self.publish_topic = publish_topic
        self.controllers = Controllers()
        self.key = Key(key, self.controllers)
        self.script_engine = script_engine
        self.scripts_dir = scripts_dir
        self.key_limits = key_limits
        self.is_edgecommons = (
            is_edgecommons  # whether it must give the same results as the edgecommons processor
        )
        self.namespace = namespace
        self.twin_config = twin_config
        self.twin_reads = twin_reads
        # The `Route` that runs this plan sets it. It retries the messages that wait for a twin.
        self.wake: Action = lambda: None
        self.side_messages: list[tuple[str, bytes]] = []
        self.alarm_names: set[str] = set()
        self.transitions: list[Transition] = []  # of alarms, which go to the twins whatever the target
        self.pending_clears: list[Transition] = []  # of the alarms of rules that are being removed
        # Called with the start and end of a period in which the route may have missed messages, such as
        # downtime. A start of None means the last tick, which may have been before a restart.
        self.on_gap: list[Callable[[int | None, int], None]] = []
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
        self.timer_sources: list[TimerSource] = []
        self.has_more_due = False  # its last `tick` released only a slice of what is due
        self.index = 0  # in its pipeline
        self.feeds_twin = False  # whether its output goes to a twin without passing another window
        self.refused: list[tuple[Item, str]] = []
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
        *,
        evicts: bool = False,
        can_evict: Callable[[Any], bool] | None = None,
        on_evict: Callable[[str, Any], None] | None = None,
    ) -> KeyedState[Any]:
        """A durable table that results depend on. It is filled before the stage's first message.

        A key goes only if the route has a `keyIdle`, once idle for that and `idle_min_ms` (None: never).
        A full table evicts the values that `can_evict` accepts. Without that, it evicts any if `evicts` or
        the route's `onMaxKeys` says so, and otherwise none.
        """
        limits = self.route.key_limits
        idle_ms = None if idle_min_ms is None or limits.idle_ms is None else max(idle_min_ms, limits.idle_ms)
        if can_evict is None and not (evicts or limits.evicts):
            can_evict = _never
        name, keys_max = self._next_table_name(), limits.count_max or default_keys_max()
        self.tables.append(KeyedState(name, keys_max, idle_ms, pack, unpack, can_evict, on_evict))
        return self.tables[-1]

    def cache(self, idle_min_ms: int = 0, keys_max: int = 0) -> KeyedState[Any]:
        """A durable table whose keys may be evicted, since losing one only lets one more message pass."""
        limits = self.route.key_limits
        idle_ms = max(idle_min_ms, _CACHE_IDLE_MS if limits.idle_ms is None else limits.idle_ms)
        keys_max = limits.count_max or keys_max or default_keys_max()
        self.tables.append(KeyedState(self._next_table_name(), keys_max, idle_ms, None, None))
        return self.tables[-1]

    def timers(self, on_timer: OnTimer) -> Timers:
        timers = Timers(self.state(idle_min_ms=None), on_timer)
        self.timer_sources.append(timers)
        return timers

    def _next_table_name(self) -> str:
        return f"{self.fingerprint}.{len(self.tables)}"

    def reshaped(self, source: Item, result: Item, is_repeatable: bool = True) -> Item:
        """Gives a new item its source's time and quality.

        `is_repeatable` is False if the stage changed state.
        """
        if not self.route.is_edgecommons:
            inherit(result, source)
        if is_repeatable:
            result.made_from, result.made_by = source, self.index
        return result

    def refuse(self, item: Item, reason: str) -> None:
        """Dead-letters a part of a message, or one that was held back, without failing the stage."""
        self.refused.append((item, reason))

    def dropped(self, item: Item, reason: str, found: Any = MISSING) -> None:
        """Count a message that goes no further. `reason` is a label, so only a trace shows `found`."""
        self.drops[reason] = self.drops.get(reason, 0) + 1
        if item.trace is not None:
            detail = "" if found is MISSING else f"; it is {(as_text(found) or 'empty')[:_SHOWN_CHARS_MAX]}"
            item.trace.step(self.route.place, "dropped", f"{self.place}: {reason}{detail}")


def _never(_value: object) -> bool:
    return False
