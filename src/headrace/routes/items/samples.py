"""The readings in a message: their time and quality, and what a reshaped message keeps of them."""

import re
from typing import Any, Final

from headrace.core.reading import GOOD, QUALITIES, is_usable, quality_of
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.provenance import Provenance
from headrace.routes.items.values import as_time_us

MEMBERS_MAX: Final = 10_000

_TIME_MEMBERS: Final = ("ts", "time", "timestamp")
_WITH_ZONE: Final = re.compile(r":\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)$")
PLAUSIBLE_TIMES_US: Final = (1_262_304_000_000_000, 4_102_444_800_000_000)  # from 2010 to 2100


def first_sample(item: Item) -> dict[str, Any] | None:
    samples = item.samples()
    return samples[0] if samples and isinstance(samples[0], dict) else None


def sample_time_us(item: Item, sample: dict[str, Any]) -> int | None:
    """When a sample of a signal update was taken: by its source's clock, or else by its server's."""
    if sample is not item.timed_sample:
        item.sample_time_us = _time_given_us(sample)
        item.timed_sample = sample
    return item.sample_time_us


def _time_given_us(sample: dict[str, Any]) -> int | None:
    text = sample.get("sourceTs")
    if text:
        return as_time_us(text)
    milliseconds = sample.get("sourceTsMs")
    if not isinstance(milliseconds, int):
        text = sample.get("serverTs")
        if text:
            return as_time_us(text)
        milliseconds = sample.get("serverTsMs")
    return milliseconds * 1000 if isinstance(milliseconds, int) else None


def message_time_us(item: Item, bound: str) -> int | None:
    """The first of: the time in its provenance, the `bound` of its window, and the message's own time."""
    provenance = item.provenance
    if provenance is not None and provenance.time_us is not None:
        is_start = bound == "startMs" and provenance.start_us is not None
        return provenance.start_us if is_start else provenance.time_us
    window = window_of(item)
    bound_ms = None if window is None else window.get(bound)
    if isinstance(bound_ms, int):
        return bound_ms * 1000
    if isinstance(item.body, dict) and item.samples() is None:
        for name in _TIME_MEMBERS:
            if name in item.body and (time_us := _certain_time_us(item.body[name])) is not None:
                return time_us
    header = item.envelope.get("header")
    text = header.get("timestamp") if isinstance(header, dict) else None
    return as_time_us(text) if text else None


def time_or_arrival_us(item: Item) -> int:
    """The message's time, which for a window is its end. Without one, the time of its arrival."""
    time_us = message_time_us(item, "endMs")
    return item.received_ms * 1000 if time_us is None else time_us


def _certain_time_us(given: Any) -> int | None:
    """None for what may be an uptime, a duration, a local time, or the time of a clock that was never set."""
    if isinstance(given, str) and not given.isdigit() and _WITH_ZONE.search(given[:64]) is None:
        return None
    try:
        time_us = as_time_us(given)
    except Unprocessable:
        return None
    return time_us if PLAUSIBLE_TIMES_US[0] <= time_us < PLAUSIBLE_TIMES_US[1] else None


def window_of(item: Item) -> dict[str, Any] | None:
    """`body.window`, if this is the output of `aggregate`."""
    body = item.body
    window = body.get("window") if isinstance(body, dict) and "agg" in body else None
    return window if isinstance(window, dict) else None


def sample_quality(item: Item, sample: dict[str, Any]) -> str | None:
    """None if neither the sample nor what it was made from has a quality."""
    given = sample.get("quality")
    if given is not None:
        return GOOD if given == GOOD else quality_of(given)
    return None if item.provenance is None else item.provenance.quality


def message_quality(item: Item) -> str | None:
    """The quality of a message as a whole. Of several samples, it is the best."""
    samples = item.samples()
    if samples and (qualities := [sample_quality(item, one) for one in samples if isinstance(one, dict)]):
        return qualities[0] if len(qualities) == 1 else min(qualities, key=_badness)
    if has_quality_member(item.body):
        return quality_of(item.body["quality"])
    return None if item.provenance is None else item.provenance.quality


def _badness(quality: str | None) -> int:
    return QUALITIES.index(quality or GOOD)


def has_quality_member(body: Any) -> bool:
    """Only the four words count, since `"quality": 42` in flat JSON may well be a measurement."""
    return isinstance(body, dict) and body.get("quality") in QUALITIES


def signals_in(item: Item, taken: set[str]) -> dict[str, Any] | None:
    """The signals of a flat object: its members, except for ids, times and qualities.

    None for other bodies.
    """
    body = item.body
    if not isinstance(body, dict) or item.samples() is not None:
        return None
    if len(body) > MEMBERS_MAX:
        raise Unprocessable(f"the body has more than {MEMBERS_MAX} members")
    signals = {name: value for name, value in body.items() if name not in taken and name not in _TIME_MEMBERS}
    for name in [] if item.provenance is None else item.provenance.naming_members:
        signals.pop(name, None)
    if has_quality_member(body):
        signals.pop("quality", None)
    return signals


def one_for_each_sample(item: Item) -> list[Item]:
    samples = item.samples()
    if samples is None or len(samples) < 2:
        return [item]
    parts = [item.with_body({**item.body, "samples": [sample]}) for sample in samples]
    for index, part in enumerate(parts):
        part.number_as_part(index)
    return parts


def source_time_us(item: Item) -> int | None:
    """The time of its last sample, or of its provenance. The header's time is only when it was sent."""
    time_us = _last_sample_time_us(item)
    return item.provenance.time_us if time_us is None and item.provenance is not None else time_us


def _last_sample_time_us(item: Item) -> int | None:
    samples = item.samples()
    if not samples or not isinstance(samples[-1], dict):
        return None
    try:
        return sample_time_us(item, samples[-1])
    except Unprocessable:  # this stage may be there to repair the time; a later one that needs it will refuse
        return None


def inherit(result: Item, source: Item) -> None:
    """Let `result`, a new item with a new body, keep the time and quality of `source`."""
    samples = source.samples()
    if samples is not None and result.samples() is samples:
        return
    provenance = Provenance() if source.provenance is None else source.provenance.copy()
    provenance.quality = message_quality(source)
    last = samples[-1] if samples else None
    if isinstance(last, dict):
        provenance.history_only |= last.get("historical") is True
        provenance.current_only |= last.get("transient") is True
        provenance.replaces |= last.get("replaces") is True
    time_us = _last_sample_time_us(source)
    if time_us is not None:
        provenance.time_us, provenance.start_us = time_us, None
    result.provenance = provenance


def with_quality_shown(item: Item) -> Item:
    """A payload cannot carry provenance, so a quality other than GOOD is written into the body."""
    quality = None if item.provenance is None else item.provenance.quality
    if quality is None or quality == GOOD or item.payload is not None:
        return item
    body, samples = item.body, item.samples()
    if samples is not None:
        marked = [{"quality": quality, **one} if isinstance(one, dict) else one for one in samples]
        return item.with_body({**body, "samples": marked})
    if isinstance(body, dict):
        return item if "quality" in body else item.with_body({**body, "quality": quality})
    return item if is_usable(quality) else item.with_body({"samples": [{"value": body, "quality": quality}]})
