"""Applies the retention rules: what has grown old moves into its next tier, or is dropped after the last.

A step takes samples from one place and adds them to the next in one commit, so each is always in one place.
"""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Final, NamedTuple

import numpy as np

from headrace.core.clock import Clock
from headrace.core.errors import Unavailable
from headrace.core.pause import Pause
from headrace.core.settings import duration_ms
from headrace.twins.history import tiers
from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import Array, Columns, concatenated, run_starts
from headrace.twins.history.config import RetentionRule
from headrace.twins.history.maintenance import Maintenance, ReplacementPending
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.rollups import rolled_up
from headrace.twins.history.store import Bounds, EntityHistory, HistoryReader
from headrace.twins.history.window import FAR_PAST
from headrace.twins.model.entity import SCOPE
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.entity_query import Selector
from headrace.twins.tenants import is_snapshot
from headrace.twins.write.names import attribute_name

_log = logging.getLogger(__name__)

_DAY_US: Final = 86_400_000_000
_WHOLE_DAYS_FROM_US: Final = 7 * _DAY_US  # what is kept this long moves once a day, so few blocks are cut
_PASS_EVERY_MS_MAX: Final = 3_600_000
_PASS_EVERY_MS_MIN: Final = 1000
_ENTITIES_PER_STEP: Final = 256
_SERIES_PER_STEP: Final = 1024
_CHUNKS_PER_STEP: Final = 48

Place = tuple[str, str]  # a namespace and an id


class RetentionStage(NamedTuple):
    """Where a series' samples are at some age: as they came, or in buckets."""

    width_us: int  # 0 for raw samples
    keep_us: int | None
    next_width_us: int  # 0 if they are then dropped

    def cutoff(self, now: int) -> int:
        """The time before which samples move to the next stage. It splits no bucket of either stage."""
        if self.keep_us is None:
            return FAR_PAST
        step = _DAY_US if self.keep_us >= _WHOLE_DAYS_FROM_US else self.next_width_us or self.width_us or 1
        return max((now - self.keep_us) // step * step, FAR_PAST)


class RetentionPolicy:
    def __init__(self, rule: RetentionRule) -> None:
        self._namespace = rule.namespace
        self._type = rule.type and CORE.expand(rule.type)
        names = () if rule.attribute is None else (rule.attribute, attribute_name(rule.attribute))
        self._names = set(map(CORE.expand, names))
        widths = [0, *(duration_ms(tier.bucket) * 1000 for tier in rule.tiers), 0]
        keeps = [rule.raw, *(tier.keep for tier in rule.tiers)]
        self.stages = [
            RetentionStage(width, None if keep is None else duration_ms(keep) * 1000, following)
            for (width, following), keep in zip(pairwise(widths), keeps, strict=True)
        ]

    def covers(self, namespace: str, types: list[str], name: str) -> bool:
        return (
            self._namespace in (None, namespace)
            and (not self._type or self._type in types)
            and (not self._names or name in self._names)
        )

    def stage_of(self, width_us: int) -> RetentionStage:
        """Buckets that an earlier rule made stay as they are, for as long as this one keeps anything."""
        found = (stage for stage in self.stages if stage.width_us == width_us)
        return next(found, RetentionStage(width_us, self.stages[-1].keep_us, 0))


@dataclass
class Moved:
    """Counts of samples. One that passes through several tiers is rolled up once."""

    rolled_up: int = 0
    dropped: int = 0


class _Series(NamedTuple):
    namespace: str
    record: EntityHistory
    key: int
    policy: RetentionPolicy


class Retention:
    def __init__(self, rules: list[RetentionRule], maintenance: Maintenance, clock: Clock) -> None:
        self._policies = [RetentionPolicy(rule) for rule in rules]
        self._maintenance = maintenance
        self._clock = clock

    async def raw_from(self, namespace: str, selector: Selector, names: frozenset[str]) -> int:
        """The time before which samples of these attributes may have been rolled up or dropped."""
        now = self._clock.now_ms() * 1000

        def latest(rewriter: Rewriter) -> int:
            found = FAR_PAST
            for record in rewriter.reader.entities(namespace, selector.ids or None, (), "", False):
                is_chosen = selector.matches({"id": record.id, "type": record.types})
                for name, _, key in record.series if is_chosen else ():
                    if name in names and (policy := self._policy(namespace, record.types, name)):
                        found = max(found, policy.stages[0].cutoff(now))
                    if name in names:  # the rule that rolled it up may be gone
                        found = max(found, tiers.end_of(rewriter.reader, record, key))
            return found

        return await self._maintenance.edit(latest)

    async def keep_applying(self) -> None:
        keeps = [stage.keep_us for policy in self._policies for stage in policy.stages if stage.keep_us]
        while keeps:
            try:
                await self.apply()
            except Unavailable:  # the store has logged why
                await asyncio.sleep(1)
                continue
            except Exception:
                _log.exception("the retention rules could not be applied; the next pass tries again")
            tenth_ms = min(keeps) // 10_000
            await Pause(self._clock).sleep(min(max(tenth_ms, _PASS_EVERY_MS_MIN), _PASS_EVERY_MS_MAX))

    async def apply(self) -> Moved:
        """One pass over all series."""
        moved, now = Moved(), self._clock.now_ms() * 1000
        place: Place | None = ("", "") if self._policies else None
        await self._maintenance.edit(lambda rewriter: None)  # so that the pass sees the head's samples
        while place is not None:
            own = Moved()
            try:
                place = await self._maintenance.step(partial(self._step, after=place, now=now, moved=own))
            except ReplacementPending:
                await self._maintenance.edit(lambda rewriter: None)
            else:
                moved.rolled_up += own.rolled_up
                moved.dropped += own.dropped
        return moved

    def _policy(self, namespace: str, types: list[str], name: str) -> RetentionPolicy | None:
        if name == SCOPE or is_snapshot(namespace):
            return None
        return next((each for each in self._policies if each.covers(namespace, types, name)), None)

    def _step(self, rewriter: Rewriter, after: Place, now: int, moved: Moved) -> Place | None:
        """Returns where the next step begins, which is here again if anything moved."""
        series: list[_Series] = []
        reached = None
        for namespace, record in rewriter.reader.entities_after(*after, _ENTITIES_PER_STEP):
            reached = namespace, record.id
            for name, _, key in record.series:
                if policy := self._policy(namespace, record.types, name):
                    series.append(_Series(namespace, record, key, policy))
            if len(series) >= _SERIES_PER_STEP:
                break
        has_moved = _age_samples(rewriter, series, now, moved) or _age_buckets(rewriter, series, now, moved)
        return after if has_moved else reached


def _age_samples(rewriter: Rewriter, series: list[_Series], now: int, moved: Moved) -> bool:
    by_cutoff: dict[int, dict[int, _Series]] = defaultdict(dict)
    for each in series:
        by_cutoff[each.policy.stages[0].cutoff(now)][each.key] = each
    by_cutoff.pop(FAR_PAST, None)
    for cutoff, by_key in by_cutoff.items():
        old = _take_samples(rewriter, sorted(by_key), cutoff)
        for first, end in pairwise([*run_starts(old.keys).tolist(), len(old)]):
            samples = old[first:end]
            namespace, record, key, policy = by_key[int(samples.keys[0])]
            if width := policy.stages[0].next_width_us:
                start, last = int(samples.times[0]), int(samples.times[-1])
                among = [each for _, each in tiers.read(rewriter.reader, record, key, start, last + 1)]
                tiers.add(rewriter, namespace, record, key, width, rolled_up(samples, width, among), now)
                moved.rolled_up += len(samples)
            else:
                moved.dropped += len(samples)
        if len(old):
            return True
    return False


def _take_samples(rewriter: Rewriter, keys: list[int], cutoff: int) -> Columns:
    """Removes and returns each series' oldest samples, with no gaps, so that buckets are filled in order."""
    chunks, ends = _oldest_chunks(rewriter.reader, keys, cutoff)
    chosen, taken = np.array(sorted(ends)), []
    end_of = np.array([ends[key] for key in chosen.tolist()])

    def is_old(rows: Columns) -> Array:
        places = chosen.searchsorted(rows.keys).clip(max=len(chosen) - 1)
        old = np.asarray((chosen[places] == rows.keys) & (rows.times < end_of[places]))
        taken.append(rows[old])
        return old

    rewriter.remove([*chunks, *rewriter.pages_with(chosen.tolist(), Bounds(end=cutoff))], is_old)
    return concatenated(taken).ordered()


def _oldest_chunks(
    reader: HistoryReader, keys: list[int], cutoff: int
) -> tuple[list[BlockInfo], dict[int, int]]:
    """The chunks for one step, and for each of their series the time before which no chunk is left out."""
    bounds = Bounds(end=cutoff)
    some = reader.chunks_of(keys, bounds, _CHUNKS_PER_STEP + 1)
    if len(some) <= _CHUNKS_PER_STEP:
        return some, dict.fromkeys(keys, cutoff)
    chunks: list[BlockInfo] = []
    ends = {}
    for key in dict.fromkeys(info.key_min for info in some):
        own = list(islice(reader.chunks(key, bounds), _CHUNKS_PER_STEP + 1))
        ends[key] = cutoff if len(own) <= _CHUNKS_PER_STEP else max(own[-1].time_min, own[0].time_min + 1)
        chunks += own
        if len(chunks) >= _CHUNKS_PER_STEP:
            break
    return chunks, ends


def _age_buckets(rewriter: Rewriter, series: list[_Series], now: int, moved: Moved) -> bool:
    """A step reads only what is stored, so it moves at most one tier of each series."""
    by_cutoff: dict[int, dict[int, tuple[_Series, RetentionStage]]] = defaultdict(dict)
    for each in series:
        for width, tier_key in tiers.of_series(each.record, each.key):
            stage = each.policy.stage_of(width)
            by_cutoff[stage.cutoff(now)][tier_key] = each, stage
    by_cutoff.pop(FAR_PAST, None)
    changed: set[int] = set()
    for cutoff, by_key in by_cutoff.items():
        for info in rewriter.reader.chunks_of(sorted(by_key), Bounds(end=cutoff), _CHUNKS_PER_STEP):
            (namespace, record, key, _), stage = by_key[info.key_min]
            if key in changed:
                continue
            changed.add(key)
            old = tiers.take_before(rewriter, info, cutoff)
            if stage.next_width_us:
                tiers.add(rewriter, namespace, record, key, stage.next_width_us, old, now)
            else:
                moved.dropped += int(old.buckets["count"].sum())
    return bool(changed)
