"""An OPC UA server and many Modbus devices, for `source_rows.py`.

    python simulated_devices.py SIGNALS SECONDS OPCUA_PORT MODBUS_PORT...

After a line on its input it changes every signal once a second, and then prints how long that took.
"""

import asyncio
import logging
import random
import sys
import time
from datetime import UTC, datetime

from asyncua import Server, ua
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

SLICES = 50


async def main(signals, seconds, opcua_port, *modbus_ports):
    chance, server = random.Random(1), Server()
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{opcua_port}")
    nodes = []
    for number in range(signals):
        if number % 100 == 0:
            machine = await server.nodes.objects.add_object(2, f"Machine{number // 100}")
        nodes.append((await machine.add_variable(2, f"Signal{number % 100}", 0.0)).nodeid)
    for port in modbus_ports:
        registers = SimData(0, values=[chance.uniform(0, 400) for _ in range(10)], datatype=DataType.FLOAT32)
        await ModbusTcpServer(SimDevice(1, registers), address=("127.0.0.1", port)).serve_forever(
            background=True
        )
    async with server:
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        began = time.monotonic()
        for step in range(seconds * SLICES):
            await asyncio.sleep(max(began + step / SLICES - time.monotonic(), 0))
            for node in nodes[step % SLICES :: SLICES]:
                value = ua.DataValue(chance.uniform(1, 100), SourceTimestamp=datetime.now(UTC))
                await server.write_attribute_value(node, value)
        print(time.monotonic() - began, flush=True)
        await asyncio.to_thread(sys.stdin.readline)


logging.disable()
asyncio.run(main(*map(int, sys.argv[1:])))
