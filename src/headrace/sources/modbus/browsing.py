"""Which addresses a device answers, for `headrace browse`. Modbus cannot say what they mean."""

import msgspec

from headrace.sources.modbus.config import BIT_TABLES, TABLES, ModbusSignal, ModbusSource
from headrace.sources.modbus.line import ModbusLine, ModbusRefusal

_ILLEGAL_FUNCTION = 1


async def offered(config: ModbusSource, addresses: range) -> list[tuple[ModbusSignal, object]]:
    """Raises `LinkDown`."""
    line = ModbusLine(config)
    found: list[tuple[ModbusSignal, object]] = []

    async def probe(table: str, part: range) -> None:
        try:
            words = await line.read(config, table, part.start, len(part))
        except ModbusRefusal as refusal:
            if len(part) > 1 and refusal.code != _ILLEGAL_FUNCTION:
                await probe(table, part[: len(part) // 2])
                await probe(table, part[len(part) // 2 :])
            return
        for address, word in zip(part, words, strict=True):
            signal = msgspec.convert({"id": f"{table}_{address}", table: address}, ModbusSignal)
            found.append((signal, bool(word) if table in BIT_TABLES else word))

    try:
        for table in TABLES:
            for start in range(0, len(addresses), config.registers_max):
                await probe(table, addresses[start : start + config.registers_max])
    finally:
        line.close()
    return found
