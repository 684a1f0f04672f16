"""Each stage's settings, declared once: they feed validation, the schema and the reference page."""

from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from headrace.core import functions
from headrace.core.calendars import HOUR_US, Calendar, parse_calendar
from headrace.core.settings import Settings, duration_ms
from headrace.routes.alarms.config import AlarmConfig
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import Path
from headrace.routes.lookup.config import LookupConfig
from headrace.routes.scripts.config import PythonConfig, ScriptConfig, ScriptFile, build_filter
from headrace.routes.sparkplug.config import SparkplugCommandConfig, SparkplugConfig
from headrace.routes.stage import Stage, StageContext
from headrace.routes.stages import filters, reshape, thinning
from headrace.routes.stages.count_windows import CountWindows
from headrace.routes.stages.event_windows import EventWindows
from headrace.routes.stages.reducers import Reducers
from headrace.routes.stages.spans import Spans
from headrace.routes.stages.time_windows import ArrivalWindows, WindowTimeouts
from headrace.routes.stages.window_input import WindowInput

OVERLAP_MAX = 1000
KEPT_CLOSED = 16
_IDLE_MIN_MS = 5000
_HOUR_MS = HOUR_US // 1000

By = Annotated[str | None, Meta(description="Key path or template of the key. Default: the route's key.")]
ValuePath = Annotated[
    str | None,
    Meta(description="Key path of the values. Default: each sample's, else each member, else the body."),
]


class FilterConfig(Settings, frozen=True, omit_defaults=True):
    """Keep or drop each message. The first of `script`, `quality` and `field` that is given decides."""

    script: Annotated[
        str | ScriptFile | None, Meta(description="Keep a message if this script returns true.")
    ] = None
    quality: Annotated[
        str | None, Meta(description="Keep a message if its samples state a quality, and each has this one.")
    ] = None
    field: Annotated[
        str | None, Meta(description="Keep a message if any value at this key path passes the comparison.")
    ] = None
    op: Annotated[
        str,
        Meta(description="The comparison: eq, ne, gt, ge, lt or le (or their signs), contains or exists."),
    ] = "eq"
    value: Annotated[Any, Meta(description="What `field` is compared with.")] = None

    def __post_init__(self) -> None:
        if self.script is None and self.quality is None and self.field is None:
            raise ValueError("a filter needs `script`, `quality` or `field`")
        filters.operator_named(self.op)
        _check_paths(self.field)

    def build(self, context: StageContext) -> Stage:
        if self.script is not None:
            return build_filter(self.script, context)
        if self.quality is not None:
            return filters.QualityFilter(context, self.quality)
        return filters.FieldFilter(context, Path(self.field or ""), self.op, self.value)


class SampleConfig(Settings, frozen=True, omit_defaults=True):
    """Pass some of each key's messages, and drop the rest."""

    every_ms: Annotated[
        int | None,
        Meta(description="Pass the first message that arrives this long after the last one that passed."),
    ] = None
    every_n: Annotated[int | None, Meta(description="Pass messages 1, N+1, 2N+1 and so on.")] = None
    by: By = None

    def __post_init__(self) -> None:
        if self.every_ms is None and self.every_n is None:
            raise ValueError("a sampler needs `everyMs` or `everyN`")
        Key(self.by)

    def build(self, context: StageContext) -> Stage:
        if self.every_ms is not None:
            return thinning.IntervalSampler(context, context.key(self.by), max(self.every_ms, 1))
        return thinning.NthSampler(context, context.key(self.by), max(self.every_n or 1, 1))


class AggregateConfig(Settings, frozen=True, omit_defaults=True):
    """Aggregate each key's values in windows, and send one message for each window."""

    window: Annotated[
        str | int, Meta(description="A length such as 60s, 1d, 1w or 1mo, or a count of values.")
    ]
    fn: Annotated[
        list[str],
        Meta(min_length=1, description=functions.FN_HELP),
    ]
    by: By = None
    value: ValuePath = None
    slide: Annotated[
        str | int | None, Meta(description="How far apart windows start. Default: they do not overlap.")
    ] = None
    time: Annotated[
        Literal["arrival", "event"] | None,
        Meta(description="Place a sample by when it was taken (the default), or by when it arrived."),
    ] = None
    timestamp: Annotated[
        str | None,
        Meta(
            description="Key path of the event time. Default: sourceTs, serverTs, the header's, or arrival."
        ),
    ] = None
    lateness: Annotated[
        str | None, Meta(description="How far a sample may lag behind the newest of its key. Default: 0s.")
    ] = None
    idle: Annotated[
        str | None,
        Meta(
            description="Close a key's windows after this silence. Default: window (5s at least) + lateness."
        ),
    ] = None
    quality: Annotated[
        Literal["usable", "all"],
        Meta(description="Whether BAD and STALE samples are left out, or counted too."),
    ] = "usable"
    keep_closed: Annotated[
        int, Meta(ge=1, le=10_000, description="How many closed windows a late sample can still correct.")
    ] = KEPT_CLOSED
    timezone: Annotated[str | None, Meta(description=functions.TIMEZONE_HELP)] = None
    offset: Annotated[str | None, Meta(description=functions.OFFSET_HELP)] = None
    max_gap: Annotated[str | None, Meta(description=functions.MAX_GAP_HELP)] = None
    rollover: Annotated[int | float | None, Meta(description=functions.ROLLOVER_HELP)] = None
    state: Annotated[str | bool | int | float | None, Meta(description=functions.STATE_HELP)] = None
    unit: Annotated[str | None, Meta(description=functions.UNIT_HELP)] = None

    def __post_init__(self) -> None:
        carries = self._functions().carries
        if _is_count(self.window) and (carries or self.timezone or self.offset):
            raise ValueError("`timezone`, `offset` and functions such as twavg need a window of time")
        if self.max_gap and not carries:
            raise ValueError(f"`maxGap` applies only to {', '.join(functions.CARRYING)}")
        Key(self.by)
        _check_paths(self.value, self.timestamp)
        size, slide = self._span()
        if not 0 < slide <= size <= slide * OVERLAP_MAX:
            raise ValueError(f"`window` must be above zero, and 1 to {OVERLAP_MAX} times as long as `slide`")
        if not _is_count(self.window):
            whole, step = self._calendars()
            if not (whole.is_even and step.is_even) and (
                size % slide or bool(whole.months) != bool(step.months)
            ):
                raise ValueError("with a `timezone` or months, `window` must be a whole number of `slide`")
        if self.time == "event" and _is_count(self.window):
            raise ValueError(f"`time: event` needs a window with a unit, such as {self.window}s")
        if (self.time == "arrival" or _is_count(self.window)) and self._has_event_keys():
            raise ValueError("`timestamp`, `lateness` and `idle` apply only to windows of event time")
        self._timeouts_ms()

    def build(self, context: StageContext) -> Stage:
        key, is_edgecommons = context.key(self.by), context.route.is_edgecommons
        reducers = Reducers(self._functions(), self.quality == "all", is_edgecommons)
        value, timestamp = (Path(text) if text else None for text in (self.value, self.timestamp))
        source = WindowInput(value, timestamp, key.paths, is_edgecommons)
        size, slide = self._span()
        if _is_count(self.window):
            return CountWindows(context, key, source, reducers, size, slide)
        spans, timeouts = Spans(*self._calendars()), WindowTimeouts(*self._timeouts_ms(), self.keep_closed)
        if self.time == "arrival" or (is_edgecommons and self.time is None and not self._has_event_keys()):
            return ArrivalWindows(context, key, source, reducers, spans, timeouts)
        return EventWindows(context, key, source, reducers, spans, timeouts)

    def _has_event_keys(self) -> bool:
        return bool(self.timestamp or self.lateness or self.idle)

    def _span(self) -> tuple[int, int]:
        slide = self.window if self.slide is None else self.slide
        if _is_count(slide) != _is_count(self.window):
            raise ValueError("`window` and `slide` must both be durations, or both be counts")
        if _is_count(slide):
            return int(self.window), int(slide)
        whole, step = self._calendars()
        return whole.length_us // 1000, step.length_us // 1000

    def _calendars(self) -> tuple[Calendar, Calendar]:
        """Of the window and of the slide."""
        slide = self.window if self.slide is None else self.slide
        whole, step = (parse_calendar(str(each), self.timezone, self.offset) for each in (self.window, slide))
        return whole, step

    def _functions(self) -> functions.Functions:
        return functions.parse_functions(self.fn, self.max_gap, self.rollover, self.state, self.unit)

    def _timeouts_ms(self) -> tuple[int, int]:
        lateness_ms = duration_ms(self.lateness or "0s")
        usual_idle_ms = max(self._span()[0], _IDLE_MIN_MS) + lateness_ms
        if not _is_count(self.window):  # enough for the longest window of its calendar
            whole, _ = self._calendars()
            usual_idle_ms += _HOUR_MS * (
                48 * bool(whole.months) + (bool(whole.zone) and whole.length_us > HOUR_US)
            )
        return lateness_ms, duration_ms(self.idle) if self.idle else usual_idle_ms


class ProjectConfig(Settings, frozen=True, omit_defaults=True):
    """Reshape the body."""

    keep: Annotated[
        list[str] | None, Meta(description="Members of the body to keep. Only a path's first name counts.")
    ] = None
    set: Annotated[dict[str, Any], Meta(description="Constant members to add or overwrite.")] = {}
    copy: Annotated[
        dict[str, str], Meta(description="Members to add or overwrite, each with the key path of its value.")
    ] = {}

    def __post_init__(self) -> None:
        _check_paths(*self.copy.values())

    def build(self, context: StageContext) -> Stage:
        return reshape.ProjectStage(
            context, self.keep, self.set, {name: Path(path) for name, path in self.copy.items()}
        )


class SplitConfig(Settings, frozen=True, omit_defaults=True):
    """Send one message for each element of an array."""

    path: Annotated[str, Meta(description="Key path of an array in the body.")] = "body.samples"
    keep_body: Annotated[
        bool | None,
        Meta(
            description="Keep the rest of the body around an array of one element, instead of making the "
            "element the body. Default: only for body.samples."
        ),
    ] = None

    def __post_init__(self) -> None:
        reshape.array_steps(self.path)

    def build(self, context: StageContext) -> Stage:
        steps = reshape.array_steps(self.path)
        return reshape.SplitStage(
            context, steps, steps == ["samples"] if self.keep_body is None else self.keep_body
        )


class DeadbandConfig(Settings, frozen=True, omit_defaults=True):
    """Drop a message unless its value or quality differs enough from the last that passed."""

    absolute: Annotated[int | float, Meta(description="Pass a number that moved by more than this.")] = 0
    percent: Annotated[
        int | float,
        Meta(description="Pass a number that moved by more than this percentage of the last that passed."),
    ] = 0
    max_silence: Annotated[
        str | None, Meta(description="Pass an unchanged value too, once nothing has passed for this long.")
    ] = None
    by: By = None
    value: ValuePath = None

    def __post_init__(self) -> None:
        if not (self.absolute >= 0 and self.percent >= 0):
            raise ValueError("`absolute` and `percent` cannot be negative")
        duration_ms(self.max_silence or "0s")
        Key(self.by)
        _check_paths(self.value)

    def build(self, context: StageContext) -> Stage:
        value = Path(self.value) if self.value else None
        silence_ms = duration_ms(self.max_silence) if self.max_silence else None
        return thinning.Deadband(
            context, context.key(self.by), value, self.absolute, self.percent, silence_ms
        )


class DedupeConfig(Settings, frozen=True, omit_defaults=True):
    """Drop a message whose key was seen a short time ago."""

    by: Annotated[
        str,
        Meta(
            description="The key path or template that identifies a repeat. A message that lacks it passes."
        ),
    ] = "header.uuid"
    window: Annotated[str, Meta(description="How long a key is remembered after it passed.")] = "5m"

    def __post_init__(self) -> None:
        Key(self.by)
        if not duration_ms(self.window):
            raise ValueError("`window` must be above zero")

    def build(self, context: StageContext) -> Stage:
        return thinning.Dedupe(context, Key(self.by), duration_ms(self.window))


class StageConfig(Settings, frozen=True, omit_defaults=True):
    """One step of a pipeline: an object with exactly one of these keys."""

    filter: Annotated[FilterConfig | None, Meta(description="Keep or drop each message.")] = None
    sample: Annotated[SampleConfig | None, Meta(description="Pass some of each key's messages.")] = None
    aggregate: Annotated[AggregateConfig | None, Meta(description="Aggregate values in windows.")] = None
    project: Annotated[ProjectConfig | None, Meta(description="Reshape the body.")] = None
    split: Annotated[
        SplitConfig | None, Meta(description="Send one message for each element of an array.")
    ] = None
    deadband: Annotated[DeadbandConfig | None, Meta(description="Drop small changes.")] = None
    dedupe: Annotated[DedupeConfig | None, Meta(description="Drop repeats.")] = None
    lookup: Annotated[LookupConfig | None, Meta(description="Add attributes of a twin.")] = None
    alarm: Annotated[AlarmConfig | None, Meta(description="Raise and clear alarms.")] = None
    script: Annotated[str | ScriptConfig | None, Meta(description="Run a Rhai or Lua script.")] = None
    python: Annotated[str | PythonConfig | None, Meta(description="Call a trusted Python function.")] = None
    sparkplug: Annotated[SparkplugConfig | None, Meta(description="Decode Sparkplug B.")] = None
    sparkplug_command: Annotated[
        SparkplugCommandConfig | None, Meta(description="Encode a Sparkplug B command.")
    ] = None

    def __post_init__(self) -> None:
        if len(self._given()) != 1:
            keys = ", ".join(self.__struct_encode_fields__)
            raise ValueError(f"a stage has exactly one of the keys {keys}")

    def _given(self) -> list[tuple[str, Any]]:
        pairs = zip(self.__struct_encode_fields__, structs.astuple(self), strict=True)
        return [(kind, settings) for kind, settings in pairs if settings is not None]

    @property
    def kind(self) -> str:
        return self._given()[0][0]

    @property
    def runs_user_code(self) -> bool:
        scripted = self.filter or self.alarm
        return self.kind in ("script", "python") or (scripted is not None and scripted.script is not None)

    def build(self, context: StageContext) -> Stage:
        """Raises `ValueError` or `ConfigError`."""
        settings = self._given()[0][1]
        if isinstance(settings, str):
            settings = (
                ScriptConfig(source=settings) if self.kind == "script" else PythonConfig(function=settings)
            )
        stage: Stage = settings.build(context)
        return stage


def _is_count(span: str | int) -> bool:
    return isinstance(span, int) or span.strip().isdecimal()


def _check_paths(*paths: str | None) -> None:
    for path in paths:
        if path is not None:
            Path(path)
