"""Numbers that a device sent in 32 bits."""

import struct


def shortest_float32(value: float) -> float:
    """The shortest decimal that is the same in 32 bits: 21.3, and not 21.299999237060547."""
    bits = struct.pack("f", value)
    for digits in (6, 7, 8):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3.4e38 and struct.pack("f", short) == bits:
            return short
    return float(f"{value:.9g}")
