"""The settings of the stages that run users' code."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from headrace.broker.routing.keys import filter_matches
from headrace.core.settings import Settings, duration_ms
from headrace.routes.edgecommons import uns
from headrace.routes.items.keys import Key
from headrace.routes.scripts.inputs import Inputs, InputSelector
from headrace.routes.scripts.python import PythonStage, find_function
from headrace.routes.scripts.runner import Runner, read_source
from headrace.routes.scripts.script import Limits
from headrace.routes.scripts.stages import Derived, InputsStage, ScriptFilter, ScriptStage
from headrace.routes.scripts.stateful import StatefulScriptStage
from headrace.routes.scripts.variables import INPUT_NAMES, STATE_NAMES
from headrace.routes.stage import RouteContext, Stage, StageContext
from headrace.routes.targets.addressing import filter_fault, topic_fault

_MIB = 1024 * 1024


class ScriptFile(Settings, frozen=True, omit_defaults=True):
    """A script and its limits. Exactly one of `file` and `source` is given."""

    file: Annotated[str | None, Meta(description="The script's file, relative to `scriptsDir`.")] = None
    source: Annotated[str | None, Meta(description="The script's text.")] = None
    engine: Annotated[
        Literal["rhai", "lua"] | None, Meta(description="Its language. Default: the route's `scriptEngine`.")
    ] = None
    max_steps: Annotated[
        int, Meta(ge=1000, le=100_000_000, description="The most steps that one run may take.")
    ] = Limits().steps
    max_memory_bytes: Annotated[
        int, Meta(ge=_MIB, le=1024 * _MIB, description="The most memory that one run may use.")
    ] = Limits().memory_bytes

    def __post_init__(self) -> None:
        if (self.file is None) == (self.source is None):
            raise ValueError("a script needs exactly one of `file` and `source`")

    def runner(self, route: RouteContext, more_names: tuple[str, ...] = ()) -> Runner:
        source = self.source or "" if self.file is None else read_source(route.scripts_dir / self.file)
        limits = Limits(self.max_steps, self.max_memory_bytes)
        engine = self.engine or route.script_engine
        return Runner(route, engine, self.file or "the script", source, limits, more_names)


class InputConfig(Settings, frozen=True, omit_defaults=True):
    """The messages that feed one input. Everything that is given must match."""

    signal_id: Annotated[str | None, Meta(description="Their body.signal.id.")] = None
    signal_name: Annotated[str | None, Meta(description="Their body.signal.name.")] = None
    topic: Annotated[str | None, Meta(description="An MQTT filter that their topic matches.")] = None
    device: Annotated[str | None, Meta(description="Their identity.device.")] = None
    component: Annotated[str | None, Meta(description="Their identity.component.")] = None
    instance: Annotated[str | None, Meta(description="Their identity.instance.")] = None
    required: Annotated[bool, Meta(description="The script waits until this input has been seen.")] = False

    def __post_init__(self) -> None:
        if self.signal_id is None and self.signal_name is None and self.topic is None:
            raise ValueError("an input needs `signalId`, `signalName` or `topic`")
        if self.topic is not None and (fault := filter_fault(self.topic)):
            raise ValueError(f"{self.topic!r} is not a topic filter: {fault}")

    def selector(self, name: str) -> InputSelector:
        signal = _given(id=self.signal_id, name=self.signal_name)
        identity = _given(device=self.device, component=self.component, instance=self.instance)
        return InputSelector(name, signal, identity, self.topic, self.required)


class OutputConfig(Settings, frozen=True):
    """A new envelope for each result, in place of the message that caused it."""

    topic: Annotated[str, Meta(min_length=1, description="The topic of each result.")]
    name: Annotated[str, Meta(min_length=1, description="Its header.name.")] = "ScriptResult"
    version: Annotated[str, Meta(min_length=1, description="Its header.version.")] = "1.0"

    def derived(self, route: RouteContext) -> Derived:
        topic = route.site.expand(self.topic)
        if fault := topic_fault(topic):
            raise ValueError(f"output.topic: {fault}")
        if route.publish_topic is not None:
            raise ValueError("the route's publish.topic would override output.topic; remove one of them")
        if reserved := uns.reserved_class(topic, route.site.with_site):
            raise ValueError(f"output.topic is of the reserved class {reserved}; use data, evt or app")
        for subscribed in route.filters:
            if filter_matches(subscribed, topic):
                raise ValueError(
                    f"output.topic matches the route's own filter {subscribed}; narrow the filter"
                )
        return Derived(topic, self.name, self.version)


class ScriptState(Settings, frozen=True, omit_defaults=True):
    """State and timers for each key. The script gives a map of `body`, `state` and `timers`."""

    by: Annotated[
        str | None, Meta(description="Key path or template of the key. Default: the route's key.")
    ] = None

    def __post_init__(self) -> None:
        Key(self.by)


class ScriptConfig(ScriptFile, frozen=True, omit_defaults=True):
    """Replace the body with a script's result, or drop the message if there is none."""

    inputs: Annotated[
        Annotated[dict[str, InputConfig], Meta(min_length=1)] | None,
        Meta(description="Signals by name. The script runs when one changes, and sees the latest of each."),
    ] = None
    by: Annotated[
        str,
        Meta(description="The key path or template of the key. Only inputs with the same key are combined."),
    ] = "identity.device"
    settle: Annotated[
        str, Meta(description="How long an input waits for other inputs with the same source time.")
    ] = "1s"
    output: Annotated[OutputConfig | None, Meta(description="Send each result as a new signal.")] = None
    state: Annotated[ScriptState | None, Meta(description="Give the script state and timers.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        Key(self.by)
        duration_ms(self.settle)
        if self.inputs and self.state is not None:
            raise ValueError("a script has `inputs` or `state`; put the one with `state` in a stage after it")
        selectors = self._selectors()
        for index, one in enumerate(selectors):
            for other in selectors[:index]:
                if one._replace(name=other.name, required=other.required) == other:
                    raise ValueError(f"the inputs {other.name} and {one.name} select the same messages")

    def build(self, context: StageContext) -> Stage:
        derived = None if self.output is None else self.output.derived(context.route)
        if self.state is not None:
            runner = self.runner(context.route, STATE_NAMES)
            return StatefulScriptStage(context, runner, derived, context.key(self.state.by))
        runner = self.runner(context.route, INPUT_NAMES if self.inputs else ())
        if not self.inputs:
            return ScriptStage(context, runner, derived)
        inputs = Inputs(context, self._selectors(), Key(self.by), duration_ms(self.settle))
        return InputsStage(context, runner, derived, inputs)

    def _selectors(self) -> list[InputSelector]:
        return [each.selector(name) for name, each in (self.inputs or {}).items()]


class PythonConfig(Settings, frozen=True, omit_defaults=True):
    """Pass each message to a Python function, which runs with all the rights of the server."""

    function: Annotated[
        str, Meta(description="module:function. The module is looked for in `scriptsDir`, then imported.")
    ]
    options: Annotated[dict[str, Any], Meta(description="What the function sees as `message.options`.")] = {}
    by: Annotated[
        str | None, Meta(description="Key path or template of `message.state`. Default: the route's key.")
    ] = None

    def __post_init__(self) -> None:
        module, _, name = self.function.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), name)):
            raise ValueError(f"{self.function!r} is not of the form module:function")
        Key(self.by)

    def build(self, context: StageContext) -> Stage:
        function = find_function(self.function, context.route.scripts_dir)
        return PythonStage(context, function, context.key(self.by), self.options)


def build_filter(script: str | ScriptFile, context: StageContext) -> Stage:
    settings = ScriptFile(source=script) if isinstance(script, str) else script
    return ScriptFilter(context, settings.runner(context.route))


def _given(**members: str | None) -> dict[str, str]:
    return {name: value for name, value in members.items() if value is not None}
