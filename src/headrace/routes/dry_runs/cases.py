"""Users' tests of their routes: sample messages, and the outputs that they should give."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta

from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError, Settings, duration_ms
from headrace.routes.config import ProcessorConfig
from headrace.routes.dry_runs.simulation import Simulation
from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.values import as_time_us, same_json
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.write.checks import check_entity

_RELATIVE_TOLERANCE = 1e-9


class CaseStep(Settings, frozen=True):
    """Time passes, twins are set, a message is published, and windows are closed. Each is optional."""

    wait: Annotated[str, Meta(description="Simulated time that passes first.")] = "0s"
    twins: Annotated[
        list[dict[str, Any]], Meta(description="NGSI-LD entities to create or add to, for lookups to read.")
    ] = []
    namespace: Annotated[str, Meta(description="The tenant of `twins`.")] = DEFAULT_NAMESPACE
    topic: Annotated[str | None, Meta(description="Where the message is published.")] = None
    payload: Annotated[Any, Meta(description="The message, sent as JSON.")] = UNSET
    protobuf: Annotated[dict[str, Any] | None, Meta(description="An envelope, sent as protobuf.")] = None
    text: Annotated[str | None, Meta(description="The message, sent as it is.")] = None
    base64: Annotated[bytes | None, Meta(description="The message's bytes.")] = None
    flush: Annotated[bool, Meta(description="Close open time windows.")] = False

    def __post_init__(self) -> None:
        duration_ms(self.wait)
        for entity in self.twins:
            check_entity(entity)
        if len(self.payloads()) != (self.topic is not None):
            raise ValueError("a message has a `topic` and one of `payload`, `protobuf`, `text` and `base64`")

    def payloads(self) -> list[bytes]:
        forms = [
            None if self.payload is UNSET else msgspec.json.encode(self.payload),
            None if self.protobuf is None else codec.encode(self.protobuf),
            None if self.text is None else self.text.encode(),
            self.base64,
        ]
        return [form for form in forms if form is not None]


class Case(Settings, frozen=True):
    name: Annotated[str, Meta(description="What it shows.")]
    input: Annotated[list[CaseStep], Meta(min_length=1, description="What happens, in order.")]
    expect: Annotated[
        list[dict[str, Any]] | None, Meta(description="Every output, in order. Omitted keys match.")
    ] = None
    alarms: Annotated[
        list[dict[str, Any]] | None,
        Meta(description="Every event of an alarm, in order. Omitted keys match."),
    ] = None
    expect_twins: Annotated[
        list[dict[str, Any]], Meta(description="Twins as they are at the end. Omitted keys match.")
    ] = []
    route: Annotated[str | None, Meta(description="The only route to run. Default: all.")] = None
    start: Annotated[str, Meta(description="The simulated time at first.")] = "2026-01-01T00:00:00Z"

    def __post_init__(self) -> None:
        if self.expect is None and self.alarms is None and not self.expect_twins:
            raise ValueError("a test needs at least one of `expect`, `alarms` and `expectTwins`")
        if not all(isinstance(twin.get("id"), str) for twin in self.expect_twins):
            raise ValueError("each of `expectTwins` needs an `id`")
        try:
            as_time_us(self.start)
        except Unprocessable as error:
            raise ValueError(f"`start`: {error}") from None

    def run(
        self, settings: ProcessorConfig, folder: Path, rollups: Sequence[RollupConfig] = ()
    ) -> Simulation:
        routes = [route for route in settings.routes if self.route in (None, route.id)]
        if not routes and (self.route is not None or not rollups):
            raise ConfigError("route", f"the config has no route {self.route or 'at all'}")
        simulation = Simulation(settings, routes, folder, as_time_us(self.start) // 1000)
        for step in self.input:
            simulation.wait(duration_ms(step.wait))
            for entity in step.twins:
                simulation.set_twin(step.namespace, entity)
            for payload in step.payloads():
                simulation.publish(step.topic or "", payload)
            if step.flush:
                simulation.flush()
            simulation.roll_up(list(rollups))
        return simulation

    def fault_in(self, simulation: Simulation) -> str | None:
        fault = None if self.expect is None else difference(self.expect, simulation.outputs)
        for index, twin in enumerate(self.expect_twins):
            members = {name: value for name, value in twin.items() if name != "namespace"}
            found = simulation.twins.shown(str(twin.get("namespace", DEFAULT_NAMESPACE)), twin["id"])
            fault = fault or difference(members, found, f"expectTwins[{index}]")
        return fault or (
            None if self.alarms is None else difference(self.alarms, simulation.alarms, "alarms")
        )


class Cases(Settings, frozen=True):
    tests: Annotated[list[Case], Meta(min_length=1, description="Each starts with fresh routes.")]
    config: Annotated[str, Meta(description="The config file, from this file's folder.")] = "headrace.yaml"


def difference(expected: Any, actual: Any, place: str = "output") -> str | None:
    """The first way in which `actual` is not as expected. It may have members that are not mentioned."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name in (name for name in expected if name not in actual):
            return f"{place}.{name}: expected {_shown(expected[name])}, but there is none"
        found = (difference(member, actual[name], f"{place}.{name}") for name, member in expected.items())
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"{place}: expected {len(expected)} of them, got {len(actual)}"
        found = (difference(one, actual[index], f"{place}[{index}]") for index, one in enumerate(expected))
    elif same_json(expected, actual) or _nearly_equal(expected, actual):
        return None
    else:
        return f"{place}: expected {_shown(expected)}, got {_shown(actual)}"
    return next(filter(None, found), None)


def _nearly_equal(expected: Any, actual: Any) -> bool:
    both_floats = isinstance(expected, float) and isinstance(actual, float)
    return both_floats and math.isclose(expected, actual, rel_tol=_RELATIVE_TOLERANCE)


def _shown(value: Any) -> str:
    return msgspec.json.encode(value).decode()
