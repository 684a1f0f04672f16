"""Small writes to many sockets leave in batches. Each socket still gets its own bytes, once and in order."""

import asyncio
import os
import random
import socket
import struct
import sys

import pytest
import uvloop

from headrace.core.gate import Gate
from headrace.core.linux_aio import AioContext
from headrace.core.loop_clock import LoopClock
from headrace.wires.listener import ListenerConfig
from headrace.wires.tcp import Listener

CLIENTS = 200


class Session:
    def __init__(self, link):
        self.link = link

    def receive(self, data): ...
    def drained(self): ...
    def closed(self): ...

    def stop(self, reason):
        self.link.close()


async def exchange(chance):
    """Clients read late or never, and some reset, while others take their file numbers."""
    loop, failures, links = asyncio.get_running_loop(), [], {}

    def new_session(link):
        links[int(link.peer.rpartition(":")[2])] = link
        return Session(link)

    async def connect():
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.setblocking(False)
        await loop.sock_connect(client, door.getsockname())
        while client.getsockname()[1] not in links:
            await asyncio.sleep(0)
        return client, links.pop(client.getsockname()[1]), bytearray()

    async def read_to_end(client):
        received = bytearray()
        with client:
            while part := await loop.sock_recv(client, 1 << 16):
                received += part
        return received

    gate = Gate(LoopClock(), lambda done: done(), failures.append)
    listener = Listener(gate, new_session, ListenerConfig(listen="0"))
    with socket.create_server(("127.0.0.1", 0)) as door:
        door.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        await listener.serve([door], None)
        peers = [await connect() for _ in range(CLIENTS)]
        for _ in range(500):
            for _, link, expected in chance.sample(
                peers, chance.choice([5, 20, 40, CLIENTS, CLIENTS, CLIENTS])
            ):
                data = chance.randbytes(chance.choices([4, 64, 200], [1, 20, 1])[0])
                link.send(data)
                expected += data
            await asyncio.sleep(0)
            if chance.random() < 0.05:
                client, _, _ = peers.pop(chance.randrange(CLIENTS))
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.close()
                peers.append(await connect())
        for _, link, expected in peers:
            link.send(b"end")
            link.close()
            expected += b"end"
        received = await asyncio.gather(*(read_to_end(client) for client, _, _ in peers))
        listener.stop_reading()
        await listener.close("")
    assert received == [expected for _, _, expected in peers]
    assert not failures


@pytest.mark.parametrize("seed", range(3))
def test_each_socket_gets_its_own_bytes_in_order_though_some_are_full_or_reset(seed, monkeypatch):
    results, collect = [], AioContext.results

    def noted(aio, count):
        results.extend((found := collect(aio, count)).values())
        return found

    monkeypatch.setattr(AioContext, "results", noted)
    uvloop.run(exchange(random.Random(seed)))
    if sys.platform == "linux" and os.cpu_count() > 1:
        assert 64 in results, "no batch was sent"
        assert set(results) - {1, 3, 4, 64}, "no socket was full"
