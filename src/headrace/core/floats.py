"""Numbers that a device sent in 32 bits."""

import struct


def shortest_float32(value: float) -> float:
    """The shortest decimal that is the same in 32 bits: 21.3, and not 21.299999237060547.

    A value that 32 bits do not hold exactly is returned as it is.
    """
    for digits in (6, 7, 8, 9):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3.4028235e38 and struct.unpack("f", struct.pack("f", short))[0] == value:
            return short
    return value
