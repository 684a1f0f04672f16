"""One TCP connection or serial port, which the devices on it share."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Final

from pymodbus import FramerType, ModbusException
from pymodbus.client import AsyncModbusSerialClient, AsyncModbusTcpClient
from pymodbus.pdu import ModbusPDU

from headrace.sources.driver import LinkDown
from headrace.sources.modbus.config import BIT_TABLES, ModbusSource

Client = AsyncModbusTcpClient | AsyncModbusSerialClient

# Modbus Application Protocol, section 7.
_REFUSALS: Final = {
    1: "illegal function",
    2: "illegal address",
    3: "illegal value",
    4: "device failure",
    5: "acknowledged, but not done",
    6: "device busy",
    8: "memory parity error",
}
_GATEWAY_FAULTS: Final = {10: "the gateway has no path to it", 11: "it does not answer the gateway"}


class ModbusRefusal(Exception):
    """The device answered, with an exception code."""

    def __init__(self, code: int) -> None:
        super().__init__(f"{_REFUSALS.get(code, 'refused')} (exception {code})")
        self.code = code
        self.is_lasting = code in (1, 2, 3)


class ModbusLine:
    def __init__(self, config: ModbusSource) -> None:
        self.users = 0
        self._config = config
        self._client: Client | None = None
        self._turn = asyncio.Lock()

    async def read(self, source: ModbusSource, table: str, start: int, count: int) -> list[int]:
        def request(client: Client) -> Awaitable[ModbusPDU]:
            function = {
                "holding": client.read_holding_registers,
                "input": client.read_input_registers,
                "coil": client.read_coils,
                "discrete": client.read_discrete_inputs,
            }[table]
            return function(start, count=count, device_id=source.unit_id)

        answer = await self.ask(source, request)
        words = [int(bit) for bit in answer.bits[:count]] if table in BIT_TABLES else answer.registers
        if len(words) != count:
            raise LinkDown(f"unit {source.unit_id} was asked for {count} values, and sent {len(words)}")
        return list(words)

    async def ask(self, source: ModbusSource, request: Callable[[Client], Awaitable[ModbusPDU]]) -> ModbusPDU:
        """Raises `LinkDown` or `ModbusRefusal`."""
        async with self._turn:
            client = await self._connected(source.timeout_s)
            try:
                answer = await request(client)
            except ModbusException:
                was_open = client.connected
                # RTU has no transaction ids, so a late answer would be taken for the next request's.
                if source.is_rtu:
                    await asyncio.sleep(source.timeout_s)
                self.close()
                silence = f"unit {source.unit_id} did not answer within {source.timeout}"
                raise LinkDown(silence if was_open else "the connection was closed") from None
        if answer.exception_code in _GATEWAY_FAULTS:
            raise LinkDown(f"unit {source.unit_id}: {_GATEWAY_FAULTS[answer.exception_code]}")
        if answer.isError():
            raise ModbusRefusal(answer.exception_code)
        return answer

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    async def _connected(self, timeout_s: float) -> Client:
        if self._client is None or not self._client.connected:
            self.close()
            self._client = self._new_client(timeout_s)
            if not await self._client.connect():
                raise LinkDown(f"cannot open {self._config.remote}: {await self._why_not(timeout_s)}")
        self._client.ctx.comm_params.timeout_connect = timeout_s  # which also limits each request
        return self._client

    def _new_client(self, timeout_s: float) -> Client:
        config, serial = self._config, self._config.serial
        if serial is None:
            framer = FramerType.RTU if config.rtu_over_tcp else FramerType.SOCKET
            return AsyncModbusTcpClient(
                config.host or "",
                port=config.port,
                framer=framer,
                timeout=timeout_s,
                retries=0,
                reconnect_delay=0,
            )
        return AsyncModbusSerialClient(
            serial.port,
            baudrate=serial.baud,
            parity=serial.parity[0].upper(),
            stopbits=serial.stop_bits,
            timeout=timeout_s,
            retries=0,
            reconnect_delay=0,
        )

    async def _why_not(self, timeout_s: float) -> str:
        """pymodbus only says that it could not connect, so this tries again to learn why."""
        config = self._config
        try:
            if config.serial is not None:
                os.close(os.open(config.serial.port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK))
                return "it is in use, or does not take these serial settings"
            _, writer = await asyncio.wait_for(asyncio.open_connection(config.host, config.port), timeout_s)
            writer.close()
        except TimeoutError:
            pass
        except OSError as error:
            return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        return "no answer in time"
