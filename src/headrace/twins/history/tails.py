"""A series' newest few instances wait in its head, so that folding them rewrites one row and no chunk."""

from typing import Any, Final

import msgspec

from headrace.twins.history.chunks import AGE_MAX_US, Chunk
from headrace.twins.history.evolution import SeriesHead, Tail

Sample = tuple[int, int, Any]  # the time, the stamp and the packed value

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[Sample]).decode


def extend(head: SeriesHead, shape: bytes, samples: list[Sample], bytes_max: int) -> bool:
    """Adds all of them, or else none."""
    tail = head.tail
    if tail is None:
        since, count, body = samples[0][1], 0, b""
    elif tail.shape == shape:
        since, count, body = tail.since, tail.count, tail.body
    else:
        return False
    for time, stamp, value in samples:
        encoded: bytes = _encode((time - stamp, stamp - since, value))
        body += encoded
        if len(shape) + len(body) > bytes_max or stamp - since > AGE_MAX_US:
            return False
    head.tail = Tail(shape, since, count + len(samples), body)
    head.next_number += len(samples)
    return True


def as_chunk(head: SeriesHead) -> Chunk | None:
    tail = head.tail
    if tail is None:
        return None
    chunk = Chunk()
    chunk.first_number = head.next_number - tail.count
    samples: list[Sample] = _decode(b"\xdc" + tail.count.to_bytes(2, "big") + tail.body)
    for lead, step, value in samples:
        chunk.add(tail.since + step + lead, tail.since + step, value, tail.shape)
    return chunk


def detach(head: SeriesHead) -> Chunk | None:
    """The head is left as if it had never had these instances."""
    chunk = as_chunk(head)
    if chunk is not None:
        head.tail, head.next_number = None, chunk.first_number
    return chunk
