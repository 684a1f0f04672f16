"""Decides which stages of an edited route take over the open windows of the stages that they replace."""

from typing import NamedTuple

import msgspec

from headrace.core.settings import duration_ms
from headrace.routes.plan import RoutePlan
from headrace.routes.stages.windows import Windows

# The settings of `aggregate` that change neither a window's span, nor its key, nor the value that it
# aggregates.
_EDITABLE = ("fn", "quality", "time", "timestamp", "lateness", "idle", "keepClosed")


class Handover(NamedTuple):
    fingerprint: str  # of the earlier stage
    earlier: Windows
    successor: Windows


def handovers(old: RoutePlan, new: RoutePlan) -> list[Handover]:
    """A stage whose settings are unchanged needs none, since it finds its state in the store."""
    if old.context.is_edgecommons or new.context.is_edgecommons:
        return []
    heirs = _edited(new, old)
    found = []
    for fingerprint, identity, stage in _edited(old, new):
        successor = next((each for each in heirs if each[1] == identity), None)
        if successor is not None:
            heirs.remove(successor)
            found.append(Handover(fingerprint, stage, successor[2]))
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
