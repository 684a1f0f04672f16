"""Decides which stages of an edited route take over the state of the stages that they replace."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import msgspec

from headrace.core.settings import duration_ms
from headrace.routes.plan import RoutePlan
from headrace.routes.scripts.config import PythonConfig, ScriptConfig
from headrace.routes.stage import StageContext
from headrace.routes.stages.config import StageConfig
from headrace.routes.stages.windows import Windows

# The settings of `aggregate` that change neither a window's span, nor its key, nor the value that it
# aggregates.
_EDITABLE = ("fn", "quality", "time", "timestamp", "lateness", "idle", "keepClosed")


class Handover(NamedTuple):
    fingerprint: str  # of the earlier stage
    take_over: Callable[[], None]  # call it once the successor's tables are attached


class _Code(NamedTuple):
    """A stage that runs users' code, and keeps state for it."""

    context: StageContext
    identity: object  # the settings that say what its state is of
    words: set[str]


def handovers(old: RoutePlan, new: RoutePlan) -> list[Handover]:
    """A stage whose settings are unchanged needs none, since it finds its state in the store."""
    return _of_windows(old, new) + _of_code(old, new)


def _of_code(old: RoutePlan, new: RoutePlan) -> list[Handover]:
    """Where several could follow one another, those whose settings and source are most alike do."""

    def likeness(pair: tuple[_Code, _Code]) -> float:
        return len(pair[0].words & pair[1].words) / len(pair[0].words | pair[1].words)

    pairs = product(_edited_code(old, new), _edited_code(new, old))
    found = []
    taken: set[StageContext] = set()
    for earlier, successor in sorted(pairs, key=likeness, reverse=True):
        contexts = earlier.context, successor.context
        if earlier.identity == successor.identity and taken.isdisjoint(contexts):
            taken.update(contexts)
            found.append(Handover(earlier.context.fingerprint, partial(_copy_tables, *contexts)))
    return found


def _edited_code(plan: RoutePlan, other: RoutePlan) -> list[_Code]:
    found = []
    for stage, context in zip(plan.config.pipeline, plan.pipeline.contexts, strict=True):
        identity = _code_identity(stage, plan.context.key.text)
        if identity is not None and context.fingerprint not in other.fingerprints:
            found.append(
                _Code(context, identity, set(re.findall(r"\w+", msgspec.json.encode(stage).decode())))
            )
    return found


def _code_identity(stage: StageConfig, route_key: str | None) -> object:
    """None for a stage that keeps no state for its code."""
    script, python = stage.script, stage.python
    if python is not None:
        python = PythonConfig(python) if isinstance(python, str) else python
        return "python", python.function, python.by or route_key
    if isinstance(script, ScriptConfig) and script.state is not None:
        return "state", script.state.by or route_key
    if isinstance(script, ScriptConfig) and script.inputs:
        return (
            "inputs",
            script.by,
            {name: each.selector(name)._replace(required=False) for name, each in script.inputs.items()},
        )
    return None


def _copy_tables(earlier: StageContext, successor: StageContext) -> None:
    for source, target in zip(earlier.tables, successor.tables, strict=True):
        for key, value in source.items():
            target.adopt(key, value)


def _of_windows(old: RoutePlan, new: RoutePlan) -> list[Handover]:
    if old.context.is_edgecommons or new.context.is_edgecommons:
        return []
    heirs = _edited(new, old)
    found = []
    for fingerprint, identity, stage in _edited(old, new):
        successor = next((each for each in heirs if each[1] == identity), None)
        if successor is not None:
            heirs.remove(successor)
            found.append(Handover(fingerprint, partial(successor[2].take_over, stage)))
    return found


def _edited(plan: RoutePlan, other: RoutePlan) -> list[tuple[str, object, Windows]]:
    """The window stages that `other` lacks, each with its fingerprint and defining settings."""
    return [
        (plan.fingerprints[index], _identity(plan, index), stage)
        for index, stage in enumerate(plan.pipeline.stages)
        if isinstance(stage, Windows) and plan.fingerprints[index] not in other.fingerprints
    ]


def _identity(plan: RoutePlan, index: int) -> object:
    settings = msgspec.to_builtins(plan.config.pipeline[index].aggregate)
    settings["by"] = settings.get("by") or plan.context.key.text
    settings["slide"] = _length(settings.get("slide") or settings["window"])
    settings["window"] = _length(settings["window"])
    return {name: value for name, value in settings.items() if name not in _EDITABLE}


def _length(written: str | int) -> str:
    """A window's length in one spelling, so that `60s` equals `1m`."""
    try:
        return str(written) if str(written).isdigit() else f"{duration_ms(str(written))}ms"
    except ValueError:
        return str(written)
