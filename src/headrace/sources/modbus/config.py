"""The settings of a Modbus source."""

import math
import struct
from pathlib import Path
from typing import Annotated, Final, Literal, Self

from msgspec import Meta

from headrace.core.settings import Settings
from headrace.sources.config import SIGNALS_MAX, SignalSettings, SourceSettings, check_ids

TABLES: Final = ("holding", "input", "coil", "discrete")
BIT_TABLES: Final = ("coil", "discrete")
ADDRESSES: Final = 65_536
REGISTERS_PER_READ_MAX: Final = 125  # Modbus Application Protocol 6.3
STRUCT_CODES: Final = {
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}

Address = Annotated[int, Meta(ge=0, lt=ADDRESSES)]
Order = Literal["big", "little"]


class ModbusSignal(SignalSettings, frozen=True):
    """It has one of `holding`, `input`, `coil` and `discrete`. Addresses count from 0, as on the wire."""

    holding: Annotated[
        Address | None,
        Meta(description="The address of a holding register. Register 40001 has the address 0."),
    ] = None
    input: Annotated[
        Address | None,
        Meta(description="The address of an input register. Register 30001 has the address 0."),
    ] = None
    coil: Annotated[Address | None, Meta(description="The address of a coil.")] = None
    discrete: Annotated[Address | None, Meta(description="The address of a discrete input.")] = None
    type: Annotated[
        Literal["int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64", "string"],
        Meta(description="What the registers hold."),
    ] = "uint16"
    registers: Annotated[
        Annotated[int, Meta(ge=1, le=REGISTERS_PER_READ_MAX)] | None,
        Meta(description="The length of a `string`."),
    ] = None
    bit: Annotated[
        Annotated[int, Meta(ge=0, le=63)] | None,
        Meta(description="One bit of an integer, as true or false. 0 is the least significant."),
    ] = None
    scale: Annotated[int | float, Meta(description="The raw value is multiplied by this.")] = 1
    offset: Annotated[
        int | float, Meta(description="This is added to the value after `scale` is applied.")
    ] = 0
    word_order: Annotated[Order | None, Meta(description="Overrides the source's `wordOrder`.")] = None
    byte_order: Annotated[Order | None, Meta(description="Overrides the source's `byteOrder`.")] = None

    def __post_init__(self) -> None:
        if sum(getattr(self, table) is not None for table in TABLES) != 1:
            raise ValueError("give exactly one of holding, input, coil and discrete")
        if (self.type == "string") != (self.registers is not None):
            raise ValueError("`type: string` and `registers` go together")
        if self.table in BIT_TABLES and (self.type != "uint16" or self.bit is not None):
            raise ValueError(f"a {self.table} is one bit; leave out `type` and `bit`")
        if self.bit is not None and ("int" not in self.type or self.bit >= 16 * self.length):
            raise ValueError(f"a {self.type} has no bit {self.bit}")
        if not self.scale or not math.isfinite(self.scale) or not math.isfinite(self.offset):
            raise ValueError("scale and offset must be finite, and scale cannot be 0")
        if self.is_scaled and (self.table in BIT_TABLES or self.bit is not None or self.type == "string"):
            raise ValueError("only a number has a scale and an offset")
        if self.address + self.length > ADDRESSES:
            raise ValueError(f"it reaches past the last address, {ADDRESSES - 1}")
        if self.writable and self.table not in ("holding", "coil"):
            raise ValueError("only holding registers and coils can be written")

    @property
    def table(self) -> str:
        return next(table for table in TABLES if getattr(self, table) is not None)

    @property
    def address(self) -> int:
        return int(getattr(self, self.table))

    @property
    def length(self) -> int:
        """In registers, or in bits."""
        return self.registers or struct.calcsize(">" + STRUCT_CODES[self.type]) // 2

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)


class SerialLine(Settings, frozen=True):
    port: Annotated[str, Meta(min_length=1, description="The serial port, such as `/dev/ttyUSB0`.")]
    baud: Annotated[int, Meta(gt=0, description="The line's speed, in bits a second.")] = 19_200
    parity: Annotated[Literal["even", "odd", "none"], Meta(description="The parity bit.")] = "even"
    stop_bits: Annotated[Literal[1, 2], Meta(description="The number of stop bits after each byte.")] = 1


class ModbusSource(SourceSettings, frozen=True, tag="modbus"):
    """Poll one Modbus device. Sources with the same address or serial port share it, and take turns."""

    signals: Annotated[
        list[ModbusSignal],
        Meta(min_length=1, max_length=SIGNALS_MAX, description="The registers and bits to read."),
    ]
    host: Annotated[str | None, Meta(description="The device's host name or address, for Modbus TCP.")] = None
    port: Annotated[int, Meta(ge=1, le=65_535, description="The TCP port on `host`.")] = 502
    rtu_over_tcp: Annotated[bool, Meta(description="The host passes RTU frames to a serial line.")] = False
    serial: Annotated[
        SerialLine | None, Meta(description="The serial line for Modbus RTU, in place of `host`.")
    ] = None
    unit_id: Annotated[int, Meta(ge=0, le=255, description="The device's address on its line.")] = 1
    word_order: Annotated[Order, Meta(description="With `little`, the low register comes first.")] = "big"
    byte_order: Annotated[Order, Meta(description="With `little`, a register's bytes are swapped.")] = "big"
    registers_max: Annotated[
        int,
        Meta(
            ge=1, le=REGISTERS_PER_READ_MAX, description="The most adjacent registers that one request reads."
        ),
    ] = REGISTERS_PER_READ_MAX

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.host is None) == (self.serial is None):
            raise ValueError("give either `host` or `serial`")
        if self.unit_id == 0 and self.is_rtu:
            raise ValueError("on a serial line, unitId 0 is a broadcast, which no device answers")
        check_ids(self.signals)

    @property
    def is_rtu(self) -> bool:
        return self.serial is not None or self.rtu_over_tcp

    @property
    def remote(self) -> str:
        return f"{self.host}:{self.port}" if self.serial is None else self.serial.port

    def relative_to(self, folder: Path) -> Self:
        return self
