"""What became of a write at each place that it went to, summed up as one answer (6.3.17)."""

from dataclasses import dataclass, field

from headrace.twins.calls import BatchResult, UpdateResult, Write
from headrace.twins.federation.errors import LoopDetected
from headrace.twins.federation.source import ContextSource
from headrace.twins.model.errors import NgsiError, ResourceNotFound


@dataclass
class Outcome:
    """What became of one write at one source, or here (None)."""

    source: ContextSource | None
    write: Write
    error: NgsiError | None = None  # nothing was written
    refused: dict[str, str] = field(default_factory=dict)  # attributes that were not, and why
    partly: NgsiError | None = None  # some of the source's own sources failed
    created: bool = False


def unless_all_failed(outcomes: list[Outcome]) -> list[Outcome]:
    """Returns the outcomes that count, or raises if all failed and one error can stand for them."""
    outcomes = counted(outcomes)
    errors = [outcome.error for outcome in outcomes if outcome.error is not None]
    if outcomes and len(errors) == len(outcomes):
        has_peers = any(outcome.source and outcome.source.mode == "inclusive" for outcome in outcomes)
        if len(errors) == 1 or not has_peers or all(isinstance(e, ResourceNotFound) for e in errors):
            raise next((e for e in errors if not isinstance(e, ResourceNotFound)), errors[0])
    return outcomes


def counted(outcomes: list[Outcome]) -> list[Outcome]:
    """Leaves out the loop errors of inclusive sources, which have already seen the write."""
    return [
        outcome
        for outcome in outcomes
        if not (
            isinstance(outcome.error, LoopDetected) and outcome.source and outcome.source.mode == "inclusive"
        )
    ]


def update_result(outcomes: list[Outcome]) -> UpdateResult:
    result = UpdateResult()
    for outcome in outcomes:
        write, error = outcome.write, outcome.error or outcome.partly
        registration_id = outcome.source.registration_id if outcome.source else None
        names = [write.attribute] if write.attribute else list(write.fragment["attrs"])
        refused = outcome.refused if error is None else dict.fromkeys(names or ["type"], error.detail)
        for name, reason in refused.items():
            result.refuse(name, reason, registration_id)
        result.updated += [name for name in names if name not in refused and name not in result.updated]
    return result


def batch_result(outcomes: list[Outcome], counts_parts: bool) -> BatchResult:
    """With `counts_parts`, an entity is a success if any of its parts was, and not only if all were."""
    result = BatchResult()
    by_entity: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_entity.setdefault(outcome.write.entity_id, []).append(outcome)
        if error := outcome.error or outcome.partly:
            result.fail(
                outcome.write.entity_id, error, outcome.source.registration_id if outcome.source else None
            )
    for entity_id, parts in by_entity.items():
        if (any if counts_parts else all)(part.error is None for part in parts):
            result.success.append(entity_id)
            if all(part.created for part in parts):
                result.created.append(entity_id)
    return result
