"""The stages that run a sandboxed script."""

from functools import reduce
from typing import Any, NamedTuple

from headrace.core.reading import GOOD, quality_of, worse
from headrace.routes.edgecommons.site import new_header
from headrace.routes.items.controllers import series_of
from headrace.routes.items.item import ENVELOPE, PROTOBUF, Item, Unprocessable
from headrace.routes.items.keys import KEY_LENGTH_MAX
from headrace.routes.items.provenance import Provenance
from headrace.routes.items.samples import first_sample, one_for_each_sample, source_time_us
from headrace.routes.persistence.state import KeyedState
from headrace.routes.scripts.inputs import Inputs
from headrace.routes.scripts.runner import Runner
from headrace.routes.stage import StageContext


class Derived(NamedTuple):
    """The new signal that a script's results form."""

    topic: str
    name: str
    version: str


class ScriptFilter:
    def __init__(self, context: StageContext, runner: Runner) -> None:
        self._context = context
        self._runner = runner

    def process(self, item: Item, out: list[Item]) -> None:
        if self._runner.accepts(item):
            out.append(item)
        else:
            self._context.dropped(item, "refused by the script")


class ScriptStage:
    """A script that sees only one sample runs for each, so that none is lost."""

    def __init__(self, context: StageContext, runner: Runner, derived: Derived | None) -> None:
        self._context = context
        self._runner = runner
        self._derived = derived
        self._runs_for_each = runner.sees_one_sample and not context.route.is_edgecommons
        # For each series, the shape of its last results, without their values.
        self._blanks: KeyedState[list[Any]] = context.cache()

    def process(self, item: Item, out: list[Item]) -> None:
        self._run_each(one_for_each_sample(item) if self._runs_for_each else [item], out)

    def _run_each(self, items: list[Item], out: list[Item]) -> None:
        for item in items:
            try:
                body = self._runner.evaluate(item, item.bindings or {})
            except Unprocessable as error:
                blank = self._blanks.get(_source(item)) if _lacks_a_value(item) else None
                if blank is None:
                    self._context.refuse(item, str(error))
                    continue
                body = blank[0]  # emit a missing value, so that the twin learns of the failed sensor
            else:
                if body is None:
                    self._context.dropped(item, "no result")
                    continue
                self._note_blank(item, body)
            result = (
                item.with_body(body) if self._derived is None else self._result(item, body, self._derived)
            )
            out.append(self._context.reshaped(item, result))
            if item.bindings and not self._context.route.is_edgecommons:
                _take_worst_quality(result, item.bindings["inputs"])

    def _note_blank(self, item: Item, body: Any) -> None:
        if (self._runs_for_each or item.bindings) and not self._context.route.is_edgecommons:
            source, blank = _source(item), [_without_values(body)]
            if len(source) <= KEY_LENGTH_MAX and self._blanks.get(source) != blank:
                self._blanks.put(source, blank)

    def _result(self, trigger: Item, body: Any, derived: Derived) -> Item:
        route, header = self._context.route, trigger.envelope.get("header")
        cause = header.get("uuid") if isinstance(header, dict) else None
        time_us = None if route.is_edgecommons else source_time_us(trigger)
        time_ms = route.clock.now_ms() if time_us is None else time_us // 1000
        result = trigger.with_envelope(
            {
                "header": new_header(derived.name, derived.version, time_ms, cause or None),
                "identity": route.identity,
                "body": body,
            }
        )
        result.encoding = PROTOBUF if trigger.encoding == PROTOBUF else ENVELOPE
        result.body_kind = None
        result.output_topic = derived.topic
        return result


class InputsStage(ScriptStage):
    tick_ms = 100

    def __init__(
        self, context: StageContext, runner: Runner, derived: Derived | None, inputs: Inputs
    ) -> None:
        super().__init__(context, runner, derived)
        self._inputs = inputs

    def process(self, item: Item, out: list[Item]) -> None:
        """A redriven dead letter already has its `bindings`, and is not observed again."""
        self._run_each(self._inputs.observe(item) if item.bindings is None else [item], out)

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._run_each(self._inputs.release(now_ms), out)

    def flush(self, out: list[Item], everything: bool) -> None:
        self._run_each(self._inputs.release(None), out)


def _source(item: Item) -> str:
    return (item.device() or "") if item.bindings else item.series or series_of(item)


def _lacks_a_value(item: Item) -> bool:
    if item.bindings:
        return any(one["value"] is None for one in item.bindings["inputs"].values())
    sample = first_sample(item)
    return sample is not None and sample.get("value") is None


def _without_values(body: Any) -> Any:
    if not isinstance(body, dict):
        return {"samples": [{"value": None}]}
    if "samples" in body:
        return {"samples": [{"value": None}]} | ({"signal": body["signal"]} if "signal" in body else {})
    return {name: None for name in body if name != "quality"}


def _take_worst_quality(result: Item, inputs: dict[str, Any]) -> None:
    result.provenance = Provenance() if result.provenance is None else result.provenance.copy()
    result.provenance.quality = reduce(worse, (quality_of(one["quality"]) for one in inputs.values()), GOOD)
