"""The stages that run a sandboxed script."""

from typing import Any, NamedTuple

from headrace.routes.item import ENVELOPE, PROTOBUF, Item
from headrace.routes.scripts.inputs import Inputs
from headrace.routes.scripts.runner import Runner
from headrace.routes.site import new_header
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
    def __init__(
        self, context: StageContext, runner: Runner, inputs: Inputs | None, derived: Derived | None
    ) -> None:
        self._context = context
        self._runner = runner
        self._inputs = inputs
        self._derived = derived

    def process(self, item: Item, out: list[Item]) -> None:
        # An observation is kept even if the script then fails, which it may for want of another input.
        inputs = {} if self._inputs is None else self._inputs.observe(item)
        if inputs is None:
            return
        body = self._runner.evaluate(item, inputs)
        if body is None:
            self._context.dropped(item, "no result")
        elif self._derived is None:
            out.append(item.with_body(body))
        else:
            out.append(self._result(item, body, self._derived))

    def _result(self, trigger: Item, body: Any, derived: Derived) -> Item:
        route, header = self._context.route, trigger.envelope.get("header")
        cause = header.get("uuid") if isinstance(header, dict) else None
        result = trigger.with_envelope(
            {
                "header": new_header(derived.name, derived.version, route.clock.now_ms(), cause or None),
                "identity": route.identity,
                "body": body,
            }
        )
        result.encoding = PROTOBUF if trigger.encoding == PROTOBUF else ENVELOPE
        result.body_kind = None
        result.output_topic = derived.topic
        return result
