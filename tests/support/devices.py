"""Real OPC UA and Modbus servers on loopback, each on a loop in a thread of its own."""

import asyncio
import contextlib
import os
import select
import socket
import threading
import tty
from datetime import UTC, datetime

from asyncua import Server, ua
from asyncua.server.history import HistoryDict
from pymodbus import FramerType
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.support.ports import reserve_port

NAMESPACE = "urn:test:press"


async def _cancel_others():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class _Threaded:
    def __init__(self):
        self.port = reserve_port(self)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.run(_cancel_others())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)


class Plc(_Threaded):
    """`variables` are paths under Objects, each with its variant. They keep their values through a stop."""

    def __init__(self, variables, historized=(), units=None, set_up=None, **options):
        super().__init__()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.nodes = {}
        self._types = {path: variant.VariantType for path, variant in variables.items()}
        self._history = HistoryDict()
        self.run(self._build(variables, historized, units or {}, set_up, options))

    async def _build(self, variables, historized, units, set_up, options):
        self.server = server = Server(**options)
        await server.init()
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.iserver.history_manager.set_storage(self._history)
        if set_up is not None:
            await set_up(server)
        index = await server.register_namespace(NAMESPACE)
        folders = {"": server.nodes.objects}
        for path, variant in variables.items():
            *parents, name = path.split("/")
            for depth in range(1, len(parents) + 1):
                folder = "/".join(parents[:depth])
                if folder not in folders:
                    folders[folder] = await folders["/".join(parents[: depth - 1])].add_object(
                        index, parents[depth - 1]
                    )
            node = await folders["/".join(parents)].add_variable(
                ua.NodeId(path, index), f"{index}:{name}", variant
            )
            await node.set_writable()
            self.nodes[path] = node
        for path, code in units.items():
            unit = ua.EUInformation(
                "http://www.opcfoundation.org/UA/units/un/cefact", int.from_bytes(code.encode())
            )
            await self.nodes[path].add_property(index, "EngineeringUnits", unit)
        self._historized = set(historized)
        for path in historized:
            await self.nodes[path].write_attribute(ua.AttributeIds.Historizing, ua.DataValue(True))
            await self._history.new_historized_node(self.nodes[path].nodeid, None)

    def start(self):
        self.run(self.server.start())

    def stop(self):
        self.run(self.server.stop())

    def set(self, path, value, at=None, status="Good"):
        self.run(self.set_now(path, value, at, status))

    async def set_now(self, path, value, at=None, status="Good"):
        node = self.nodes[path]
        variant = ua.Variant(value, self._types[path])
        data = ua.DataValue(variant, ua.StatusCode(getattr(ua.StatusCodes, status)), at or datetime.now(UTC))
        await self.server.write_attribute_value(node.nodeid, data)
        if path in self._historized:
            await self._history.save_node_value(node.nodeid, data)

    def get(self, path):
        return self.run(self.nodes[path].read_value())


class Meter(_Threaded):
    """A Modbus device. Each table maps a first address to its values, and all other addresses are illegal."""

    def __init__(self, holding, inputs=None, coils=None, discrete=None, unit_id=1, serial=None, rtu=False):
        super().__init__()
        self.requests = []  # each one's function, address and count
        self._tables = coils, discrete, holding, inputs
        self._unit_id, self._serial, self._rtu = unit_id, serial, rtu

    def start(self):
        self.run(self._start())

    async def _start(self):
        kinds = DataType.BITS, DataType.BITS, DataType.REGISTERS, DataType.REGISTERS
        blocks = tuple(
            [SimData(first, values=values, datatype=kind) for first, values in (table or {0: [0]}).items()]
            for table, kind in zip(self._tables, kinds, strict=True)
        )
        device = SimDevice(self._unit_id, blocks)
        if self._serial is not None:
            self.server = ModbusSerialServer(device, port=self._serial, trace_pdu=self._note)
        else:
            framer = FramerType.RTU if self._rtu else FramerType.SOCKET
            self.server = ModbusTcpServer(
                device, address=("127.0.0.1", self.port), framer=framer, trace_pdu=self._note
            )
        await self.server.serve_forever(background=True)

    def stop(self):
        self.run(self.server.shutdown())

    def _note(self, is_sending, pdu):
        if not is_sending:
            self.requests.append((pdu.function_code, pdu.address, pdu.count))
        return pdu

    def set(self, address, words):
        self.run(self.server.async_setValues(self._unit_id, 16, address, words))

    def get(self, address, count=1):
        return self.run(self.server.async_getValues(self._unit_id, 3, address, count))


@contextlib.contextmanager
def serial_cable():
    """The paths of two terminals, each of which reads what the other writes."""
    (one, one_end), (other, other_end) = os.openpty(), os.openpty()
    is_open = True

    def carry():
        while is_open:
            for ready in select.select([one, other], [], [], 0.05)[0]:
                os.write(other if ready == one else one, os.read(ready, 4096))

    tty.setraw(one_end)
    tty.setraw(other_end)
    thread = threading.Thread(target=carry, daemon=True)
    thread.start()
    try:
        yield os.ttyname(one_end), os.ttyname(other_end)
    finally:
        is_open = False
        thread.join()
        for each in (one, one_end, other, other_end):
            os.close(each)


class SlowLink:
    """Passes a port's connections on. While `open` is clear it passes nothing, and closes nothing."""

    def __init__(self, far_port):
        self.open = threading.Event()
        self.open.set()
        self._far_port = far_port
        self.port = reserve_port(self)
        self._listener = socket.create_server(("127.0.0.1", self.port))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._far_port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65_536):
                self.open.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
