"""Polls one Modbus device."""

import asyncio
import time
from typing import NoReturn
from weakref import WeakValueDictionary

from headrace.core.reading import STALE
from headrace.sources.driver import DriverOutput, WriteFailed
from headrace.sources.modbus import registers
from headrace.sources.modbus.config import ModbusSource
from headrace.sources.modbus.line import ModbusLine, ModbusRefusal
from headrace.sources.modbus.registers import ReadRequest

_lines: WeakValueDictionary[object, ModbusLine] = WeakValueDictionary()


class ModbusDriver:
    def __init__(self, config: ModbusSource, output: DriverOutput) -> None:
        self._config = config
        self._output = output
        self._requests = registers.plan_requests(config, config.signals)
        self._line = _lines.setdefault(
            (config.remote, config.serial, config.rtu_over_tcp), ModbusLine(config)
        )
        self._line.users += 1
        self._is_stale = False
        output.signals = len(config.signals)

    async def run(self) -> NoReturn:
        loop, every_s = asyncio.get_running_loop(), self._config.every_s
        due = loop.time()
        while True:
            for request in self._requests.copy():
                await self._poll(request)
            self._output.connected()
            await self._output.send()
            overdue = max(int((loop.time() - due) / every_s), 0)
            self._output.missed += overdue
            due += (overdue + 1) * every_s
            await asyncio.sleep(due - loop.time())

    def mark_stale(self, cause: str) -> None:
        if not self._is_stale:
            self._is_stale = True
            for signal in self._config.signals:
                self._output.add(signal.id, None, _now_us(), STALE, cause, signal.unit)

    async def write(self, signal_id: str, value: object) -> None:
        config, unit = self._config, self._config.unit_id
        signal = next(each for each in config.signals if each.id == signal_id)
        try:
            if signal.table == "holding" and signal.bit is None:
                words = registers.encode(config, signal, value)
                if len(words) == 1:
                    await self._line.ask(
                        config, lambda to: to.write_register(signal.address, words[0], device_id=unit)
                    )
                else:
                    await self._line.ask(
                        config, lambda to: to.write_registers(signal.address, words, device_id=unit)
                    )
            elif not isinstance(value, bool):
                raise ValueError("it takes true or false")
            elif signal.table == "coil":
                await self._line.ask(config, lambda to: to.write_coil(signal.address, value, device_id=unit))
            else:  # the device changes the one bit, so that its own changes to the others are not undone
                address, mask = registers.bit_mask(config, signal)
                masks = {"address": address, "and_mask": ~mask & 0xFFFF, "or_mask": mask if value else 0}
                await self._line.ask(
                    config,
                    lambda to: to.mask_write_register(**masks, device_id=unit, no_response_expected=False),
                )
        except ModbusRefusal as refusal:
            raise WriteFailed(f"the device refused it: {refusal}") from None

    def close(self) -> None:
        self._line.users -= 1
        if not self._line.users:
            self._line.close()

    async def _poll(self, request: ReadRequest) -> None:
        try:
            words = await self._line.read(
                self._config, request.table, request.start, request.end - request.start
            )
        except ModbusRefusal as refusal:
            if refusal.is_lasting and len(request.signals) > 1:
                await self._poll_in_halves(request)
            else:
                for signal in request.signals:
                    self._output.fault(signal.id, _now_us(), f"{signal.table} {signal.address}: {refusal}")
        else:
            now_us = _now_us()
            for signal in request.signals:
                start = signal.address - request.start
                value = registers.decode(self._config, signal, words[start : start + signal.length])
                self._output.add(signal.id, value, now_us, unit=signal.unit)
        self._is_stale = False

    async def _poll_in_halves(self, request: ReadRequest) -> None:
        """Splits a refused request in two, for good, so one wrong address does not fail its neighbours."""
        middle = len(request.signals) // 2
        halves = [
            *registers.plan_requests(self._config, request.signals[:middle]),
            *registers.plan_requests(self._config, request.signals[middle:]),
        ]
        place = self._requests.index(request)
        self._requests[place : place + 1] = halves
        for half in halves:
            await self._poll(half)


def _now_us() -> int:
    return time.time_ns() // 1_000_000 * 1000
