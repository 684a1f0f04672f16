"""A route's settings, checked and compiled. Planning starts nothing and changes nothing."""

import graphlib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from headrace.broker.message import Message
from headrace.core.clock import Clock, ManualClock
from headrace.core.settings import ConfigError, duration_ms
from headrace.routes.config import ProcessorConfig, RouteConfig
from headrace.routes.edgecommons.commands import inbox_filters
from headrace.routes.formats.decoding import PayloadDecoder
from headrace.routes.items.keys import Key
from headrace.routes.lookup.reads import NoTwins, TwinReads
from headrace.routes.permissions.device_check import DeviceCheck
from headrace.routes.permissions.server_files import checksums
from headrace.routes.pipeline import Pipeline
from headrace.routes.sparkplug.addresses import BIRTH_FILTERS, Addresses
from headrace.routes.sparkplug.commands import CommandStage
from headrace.routes.stage import KeyLimits, RouteContext, StageContext
from headrace.routes.stages.config import KEPT_CLOSED, StageConfig
from headrace.routes.targets.addressing import NORTHBOUND, STREAM, TWIN, TargetAddressing, filter_fault
from headrace.routes.targets.config import TwinConfig
from headrace.routes.targets.twin_mapping import TwinMapping

_NO_NORTHBOUND = "northbound needs an entry in `bridges` that is named northbound"


@dataclass(frozen=True)
class Destinations:
    """The streams and bridges that routes may send to."""

    streams: dict[tuple[str, str], str]  # by namespace and name, the broker stream behind each
    has_northbound: bool


class RoutePlan:
    def __init__(
        self,
        settings: ProcessorConfig,
        config: RouteConfig,
        folder: Path,
        clock: Clock,
        twin_reads: TwinReads | None = None,
    ) -> None:
        """`folder` is the config file's. Raises `ConfigError`, with a key inside the route.

        A plan that is only checked, and never run, needs no `twin_reads`.
        """
        self.settings = settings
        self.config = config
        self.folder = folder
        self.name = f"{config.namespace}/{config.id}"  # in the store
        site, defaults = settings.site(), settings.defaults
        target = config.target or defaults.target
        if target is None:
            raise ConfigError("target", "is missing; write local, northbound, twin, stream:<name> or none")
        self.target, _, self.stream = target.partition(":")
        self.target = self.target.lower()
        self.context = RouteContext(
            config.id,
            site,
            clock,
            [unshared(site.expand(text)) for text in config.subscribe],
            None if config.publish.topic is None else site.expand(config.publish.topic),
            config.key or defaults.key,
            config.script_engine or defaults.script_engine,
            folder / site.expand(defaults.scripts_dir),
            KeyLimits(
                config.max_keys,
                duration_ms(config.key_idle) if config.key_idle else None,
                config.on_max_keys == "evict",
            ),
            config.dialect == "edgecommons",
            config.namespace,
            config.twin or TwinConfig(),
            NoTwins() if twin_reads is None else twin_reads,
        )
        self.context.controllers.set_primary(config.primary or defaults.primary)
        self.context.warnings += [
            f"its filter {text} has a placeholder that is no variable"
            for text in self.context.filters
            if "{" in text
        ]
        twin_id = None if config.twin is None else config.twin.id
        with _under("twin"):
            self.device_check = DeviceCheck(site.with_site, twin_id and site.expand(twin_id))
        self.filters = self.context.filters
        self._addresses: Addresses | None = None
        self.file_checksums = checksums(config, self.context.scripts_dir)
        self.pipeline = self._pipeline()
        self.tables = [*self.pipeline.tables, self.context.controllers.table]
        self.output = self._output()
        self.context.warnings[:] = dict.fromkeys(self.context.warnings)
        self.output_context = StageContext(self.context, self.target, "")
        reads_bytes = bool(config.pipeline) and config.pipeline[0].kind == "sparkplug"
        self.decoder = PayloadDecoder(
            site, "bytes" if reads_bytes else config.decode, self.takes_body_as_readings()
        )
        self.runs_user_code = any(stage.runs_user_code for stage in config.pipeline)
        self.fingerprints = [context.fingerprint for context in self.pipeline.contexts]

    def tracks_births(self) -> bool:
        return self._addresses is not None

    def take_birth(self, message: Message) -> bool:
        """Whether the message was a Sparkplug birth.

        A route that sends commands reads those only for their aliases.
        """
        return self._addresses is not None and self._addresses.learn(message.topic, message.body)

    def require_target(self, destinations: Destinations) -> None:
        streams = destinations.streams
        if self.target == STREAM and (self.config.namespace, self.stream) not in streams:
            known = ", ".join(sorted(name for space, name in streams if space == self.config.namespace))
            raise ConfigError("target", f"no stream is named {self.stream!r}; there are: {known or 'none'}")
        if self.target == NORTHBOUND and not destinations.has_northbound:
            raise ConfigError("target", _NO_NORTHBOUND)

    def takes_body_as_readings(self) -> bool:
        """Whether the body goes to a twin or a window as it is, with no path or code that knows its shape."""
        if any(path.in_body for path in self.context.key.paths):
            return False
        for stage in self.config.pipeline:
            settings = stage.aggregate or stage.deadband or stage.sample
            if not settings or any(getattr(settings, name, None) for name in ("by", "value", "timestamp")):
                return False
            if stage.kind == "aggregate":
                return not self.context.is_edgecommons
        return isinstance(self.output, TwinMapping) and not self.output.reads_body_by_path

    def _pipeline(self) -> Pipeline:
        stages, contexts = [], []
        written: list[bytes] = []
        for index, stage in enumerate(self.config.pipeline):
            written.append(
                msgspec.json.encode(
                    [_as_fingerprinted(stage, self.context), self.context.key.text], order="sorted"
                )
            )
            fingerprint = f"{hashlib.sha256(written[-1]).hexdigest()[:12]}-{written.count(written[-1])}"
            contexts.append(StageContext(self.context, stage.kind, fingerprint))
            later_kinds = [later.kind for later in self.config.pipeline[index + 1 :]]
            contexts[-1].feeds_twin = self.target == TWIN and "aggregate" not in later_kinds
            with _under(f"pipeline[{index}].{stage.kind}"):
                if index and stage.kind == "sparkplug":
                    raise ValueError("must be the first stage, since it decodes the payload")
                if stage.kind == "sparkplugCommand" and index < len(self.config.pipeline) - 1:
                    raise ValueError("must be the last stage, since it encodes the payload")
                stages.append(stage.build(contexts[-1]))
            if isinstance(stages[-1], CommandStage):
                self._addresses, self.filters = stages[-1].addresses, self.filters + BIRTH_FILTERS
        return Pipeline(stages, contexts, self.device_check)

    def _output(self) -> TargetAddressing | TwinMapping:
        config, context = self.config, self.context
        if self.target == TWIN:
            if context.publish_topic is not None:
                raise ConfigError("publish.topic", "has no use with `target: twin`")
            with _under("twin"):
                return TwinMapping(
                    config.twin or TwinConfig(), config.namespace, context.site, context.controllers
                )
        if config.twin is not None and not context.alarm_names:
            raise ConfigError("twin", "needs `target: twin`, or an `alarm` stage")
        partition_key = Key(config.publish.partition_key or context.key.text)
        with _under("publish.topic"):
            return TargetAddressing(context, self.target, partition_key)


def plan_routes(
    settings: ProcessorConfig,
    folder: Path,
    clock: Clock,
    destinations: Destinations,
    kept: Mapping[str, RoutePlan] | None = None,
    twin_reads: TwinReads | None = None,
) -> list[RoutePlan]:
    """Plans all routes.

    One that equals its plan in `kept` reuses that, and reads no file. Raises `ConfigError`.
    """
    own = settings.processor
    if NORTHBOUND in (own.heartbeat.destination, own.metrics.destination) and not destinations.has_northbound:
        raise ConfigError("processor", _NO_NORTHBOUND)
    plans = []
    for index, route in enumerate(settings.routes):
        with _under(f"routes[{index}]"):
            plan = (kept or {}).get(route.id)
            # Compared as JSON, since in Python 1 == True.
            if plan is None or msgspec.json.encode(plan.config) != msgspec.json.encode(route):
                plan = RoutePlan(settings, route, folder, clock, twin_reads)
            plans.append(plan)
            plans[-1].require_target(destinations)
            for source in set(route.accept_from) - {other.id for other in settings.routes}:
                raise ConfigError("acceptFrom", f"no route has the id {source!r}")
    feeding_order(settings.routes)
    return plans


def check_route(config: ProcessorConfig, route: RouteConfig, folder: Path, streams: Collection[str]) -> None:
    """Raises `ConfigError` for a route that could not run, given the names of the streams."""
    plan = RoutePlan(config, route, folder, ManualClock())
    plan.require_target(Destinations({(route.namespace, name): name for name in streams}, True))


def local_filters(config: ProcessorConfig) -> list[str]:
    """All that the processor must hear from a broker that it is attached to."""
    site = config.site()
    filters = [site.expand(text) for route in config.routes for text in route.subscribe]
    if any(stage.sparkplug_command for route in config.routes for stage in route.pipeline):
        filters += BIRTH_FILTERS
    return list(dict.fromkeys(filters + (inbox_filters(site) if config.processor.commands else [])))


def feeding_order(routes: list[RouteConfig]) -> list[str]:
    """The ids, with each route after those that feed it."""
    try:
        return list(graphlib.TopologicalSorter({one.id: one.accept_from for one in routes}).static_order())
    except graphlib.CycleError as error:
        raise ConfigError("routes", f"`acceptFrom` makes a loop: {' -> '.join(error.args[1])}") from None


def _as_fingerprinted(stage: StageConfig, route: RouteContext) -> object:
    """The settings that identify a stage's state. `keepClosed` and `time: arrival` are not among them."""
    if stage.alarm is not None:
        twin = route.twin_config
        return [stage.alarm.subject, twin.id, twin.type, twin.namespace]
    window = stage.aggregate
    if window is None:
        return stage
    time = None if window.time == "arrival" else window.time
    return StageConfig(aggregate=msgspec.structs.replace(window, time=time, keep_closed=KEPT_CLOSED))


def unshared(text: str) -> str:
    """Within one broker a route is the only member of its group, so `$share/group/` means nothing."""
    topic_filter = text.split("/", 2)[-1] if text.startswith("$share/") else text
    fault = filter_fault(topic_filter)
    if fault:
        raise ConfigError("subscribe", f"{text!r} is not a topic filter: {fault}")
    return topic_filter


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}.{error.key}" if error.key else key, error.cause) from None
    except ValueError as error:
        raise ConfigError(key, str(error)) from None
