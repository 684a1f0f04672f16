"""Where a redriven dead letter re-enters its pipeline, so that no stage counts or emits it twice.

A dead letter holds the message as it left the last stage that keeps state or splits messages. The stages
after that run again, so a fix to any of them takes effect.
"""

import re
from typing import Any, Final, Literal

import msgspec

from headrace.broker.message import Message
from headrace.routes.formats import payloads
from headrace.routes.formats.decoding import PayloadDecoder
from headrace.routes.items.item import ENVELOPE, PLAIN, PROTOBUF, Item, Unprocessable
from headrace.routes.items.provenance import Provenance, provenance_from_row
from headrace.routes.items.samples import window_of
from headrace.routes.stage import StageContext

RESUME_HEADER: Final = "x-resume"
FAILED_AT_HEADER: Final = "x-failed-at"
REDRIVEN: Final = "redrive"  # the `via` of a redriven dead letter, which no client can set

_DROP_REPEATS: Final = ("dedupe", "sample", "deadband")

StageName = tuple[str, str]  # its kind and its fingerprint


class Resumption(msgspec.Struct, omit_defaults=True, rename="camel"):
    """The header `x-resume`."""

    passed: list[StageName] = []
    next: StageName | None = None
    # What the body holds: the message as published; its JSON after stages changed it; or, in a cluster, the
    # target's output or readings.
    form: Literal["published", "changed", "output", "readings"] = "published"
    encoding: int = PLAIN
    body_kind: str | None = None
    output_topic: str | None = None
    provenance: list[Any] | None = None
    bindings: dict[str, Any] | None = None
    partition: int | None = None
    tags: dict[str, Any] | None = None  # tags that a lookup added to a message with no envelope

    def header(self) -> str | None:
        return None if self == Resumption() else msgspec.json.encode(self).decode()


def letter_of(item: Item, stages: list[StageContext], next_index: int) -> tuple[bytes, Resumption]:
    """The body and the header, for an item that could not go into the stage at `next_index`."""
    for index in range(next_index - 1, -1, -1):
        if item.made_from is not None and item.made_by == index:
            item, next_index = item.made_from, index
        elif stages[index].kind != "filter":
            break
    names = [(stage.kind, stage.fingerprint) for stage in stages]
    resumption = Resumption(names[:next_index], bindings=item.bindings)
    if 0 < next_index < len(names):
        resumption.next = names[next_index]
    if item.provenance is not None and item.provenance.output:
        resumption.form = "output" if item.provenance.output == "output" else "readings"
    if item.encoding not in (ENVELOPE, PROTOBUF):
        resumption.tags = item.envelope.get("tags")
    if item.payload is not None:
        return item.payload, resumption
    resumption.form, resumption.encoding, resumption.body_kind = "changed", item.encoding, item.body_kind
    resumption.output_topic = item.output_topic
    resumption.provenance = None if item.provenance is None else item.provenance.as_row()
    document = item.envelope if item.encoding in (ENVELOPE, PROTOBUF) else item.body
    return msgspec.json.encode(document, enc_hook=repr), resumption


def header_of(letter: Message, name: str) -> str | None:
    value = None if letter.properties is None else (letter.properties.headers or {}).get(name)
    return value if isinstance(value, str) else None


def resumption_of(letter: Message) -> Resumption | None:
    header = header_of(letter, RESUME_HEADER)
    try:
        return None if header is None else msgspec.json.decode(header, type=Resumption)
    except msgspec.MsgspecError as error:
        raise Unprocessable(f"its header {RESUME_HEADER} is damaged: {error}") from None


def item_of(letter: Message, resumption: Resumption | None, decoder: PayloadDecoder) -> Item:
    """Raises `Unprocessable`."""
    if resumption is None:
        return decoder.item(letter)
    if resumption.form == "published":
        item = decoder.item(letter).copy()
    elif resumption.form == "changed":
        item = _changed_item(letter, resumption)
    else:
        try:
            item = payloads.decode(letter.topic, letter.time_ms, letter.body)
        except Unprocessable:
            item = payloads.undecoded(letter.topic, letter.time_ms, letter.body)
        item.provenance = Provenance()
        item.provenance.output = resumption.form
    if resumption.tags is not None:
        item.envelope = {**item.envelope, "tags": resumption.tags}
    item.bindings, item.trace, item.sender = resumption.bindings, letter.trace, letter.sender
    return item


def _changed_item(letter: Message, resumption: Resumption) -> Item:
    try:
        document = msgspec.json.decode(letter.body)
        envelope = document if resumption.encoding in (ENVELOPE, PROTOBUF) else {"body": document}
        item = Item(letter.topic, letter.time_ms, resumption.encoding, envelope, resumption.body_kind)
        if resumption.provenance is not None:
            item.provenance = provenance_from_row(resumption.provenance)
    except (msgspec.MsgspecError, LookupError, TypeError) as error:
        raise Unprocessable(f"it is not what its header {RESUME_HEADER} describes: {error}") from None
    item.output_topic = resumption.output_topic
    return item


def stages_left(
    letter: Message, resumption: Resumption | None, item: Item, stages: list[StageContext]
) -> list[int]:
    """The indexes of the stages that it has still to pass, in a route that may have been edited since."""
    if resumption is None:
        return _left_by_place(header_of(letter, FAILED_AT_HEADER) or "", item, stages)
    if resumption.form in ("output", "readings"):
        return []
    return stages_after(resumption, stages)


def stages_after(resumption: Resumption, stages: list[StageContext]) -> list[int]:
    free = dict(enumerate((stage.kind, stage.fingerprint) for stage in stages))
    wanted = resumption.passed if resumption.next is None else [*resumption.passed, resumption.next]
    found: dict[int, int] = {}
    for is_exact in (True, False):  # match by fingerprint first, then by kind, which finds an edited stage
        for position, name in enumerate(wanted):
            alike = [index for index, one in free.items() if (one == name if is_exact else one[0] == name[0])]
            if alike and position not in found:
                found[position] = alike[0]
                del free[alike[0]]
    failed = found.pop(len(resumption.passed), len(stages))
    start = min(max(found.values(), default=-1) + 1, failed)
    return [index for index in range(start, len(stages)) if index not in found.values()]


def _left_by_place(place: str, item: Item, stages: list[StageContext]) -> list[int]:
    """For a letter without `x-resume`.

    It starts over, but skips the stages that it passed which would drop it as a repeat. The result of a
    window goes on after its `aggregate` stage.
    """
    numbered = re.match(r"pipeline\[(\d{1,3})]", place)
    reached = int(numbered[1]) if numbered else len(stages) if place == "target" else 0
    folded = [index for index, stage in enumerate(stages[:reached]) if stage.kind == "aggregate"]
    start = folded[-1] + 1 if folded and window_of(item) is not None else 0
    return [
        index
        for index in range(start, len(stages))
        if index >= reached or stages[index].kind not in _DROP_REPEATS
    ]
