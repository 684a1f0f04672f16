"""Registers to values and back, and which signals one request reads."""

import math
import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Final

from headrace.core.floats import shortest_float32
from headrace.sources.modbus.config import BIT_TABLES, STRUCT_CODES, ModbusSignal, ModbusSource

Value = bool | int | float | str

_BITS_PER_READ_MAX: Final = 2000  # Modbus Application Protocol 6.1


class ReadRequest:
    """Signals of one table whose addresses touch or overlap."""

    def __init__(self, first: ModbusSignal) -> None:
        self.table = first.table
        self.start = first.address
        self.end = first.address + first.length
        self.signals = [first]


def plan_requests(source: ModbusSource, signals: Sequence[ModbusSignal]) -> list[ReadRequest]:
    """No request spans a gap, since a device may refuse the addresses in it. None parts a value."""
    requests: list[ReadRequest] = []
    for signal in sorted(signals, key=lambda each: (each.table, each.address)):
        last = requests[-1] if requests else None
        length_max = _BITS_PER_READ_MAX if signal.table in BIT_TABLES else source.registers_max
        end = signal.address + signal.length
        is_neighbour = last is not None and last.table == signal.table and signal.address <= last.end
        if last is not None and is_neighbour and end - last.start <= length_max:
            last.end = max(last.end, end)
            last.signals.append(signal)
        else:
            requests.append(ReadRequest(signal))
    return requests


def decode(source: ModbusSource, signal: ModbusSignal, words: Sequence[int]) -> Value:
    if signal.table in BIT_TABLES:
        return bool(words[0])
    data = struct.pack(_layout(source, signal), *_in_word_order(source, signal, words))
    if signal.type == "string":
        return data.partition(b"\0")[0].decode(errors="replace").rstrip()
    raw: int | float = struct.unpack(">" + STRUCT_CODES[signal.type], data)[0]
    if signal.bit is not None:
        return bool(int(raw) >> signal.bit & 1)
    if signal.type == "float32":
        raw = shortest_float32(raw)
    if not signal.is_scaled or not math.isfinite(raw):
        return raw
    if all(isinstance(each, int) for each in (raw, signal.scale, signal.offset)):
        return raw * signal.scale + signal.offset
    return float(_exact(raw) * _exact(signal.scale) + _exact(signal.offset))  # 3 * 0.1 must be 0.3


def encode(source: ModbusSource, signal: ModbusSignal, value: object) -> list[int]:
    """For a signal that is no single bit. Raises `ValueError` unless the registers can hold the value."""
    if signal.type == "string":
        if not isinstance(value, str) or len(data := value.encode()) > 2 * signal.length:
            raise ValueError(f"it takes text of at most {2 * signal.length} bytes")
        data = data.ljust(2 * signal.length, b"\0")
    else:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError("it takes a number")
        raw = (_exact(value) - _exact(signal.offset)) / _exact(signal.scale)
        if "int" in signal.type and raw != raw.to_integral_value():
            raise ValueError(f"it moves in steps of {abs(signal.scale)}")
        try:
            data = struct.pack(
                ">" + STRUCT_CODES[signal.type], int(raw) if "int" in signal.type else float(raw)
            )
        except (struct.error, OverflowError):
            raise ValueError(f"{value} is beyond what its {signal.type} can hold") from None
    return list(_in_word_order(source, signal, struct.unpack(_layout(source, signal), data)))


def bit_mask(source: ModbusSource, signal: ModbusSignal) -> tuple[int, int]:
    """The address of the register that holds the signal's bit, and the bit's mask there."""
    assert signal.bit is not None
    data = (1 << signal.bit).to_bytes(2 * signal.length)
    words = _in_word_order(source, signal, struct.unpack(_layout(source, signal), data))
    return next((signal.address + index, word) for index, word in enumerate(words) if word)


def _layout(source: ModbusSource, signal: ModbusSignal) -> str:
    return f"{'>' if (signal.byte_order or source.byte_order) == 'big' else '<'}{signal.length}H"


def _in_word_order(source: ModbusSource, signal: ModbusSignal, words: Sequence[int]) -> Sequence[int]:
    is_reversed = (signal.word_order or source.word_order) == "little" and signal.type != "string"
    return words[::-1] if is_reversed else words


def _exact(number: int | float) -> Decimal:
    return Decimal(repr(number))
