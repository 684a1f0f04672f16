"""Writes to many sockets with one system call, in a thread, so that a second core does the sending.

A fleet's acknowledgements are a few bytes for each socket, and would otherwise take a fifth of the loop's
time. A turn's first few writes, large ones, and whatever a socket did not take, go through the transport.
A socket has at most one write in a batch. It waits for that before it writes again or closes, so its output
stays in order and its file number cannot pass to another file.
"""

import asyncio
import ctypes
import os
import socket
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final

from headrace.core.gate import Gate
from headrace.core.linux_aio import REQUEST, WRITE, AioContext

_WRITES_MIN: Final = 16  # fewer are not worth waking the thread
_WRITES_MAX: Final = 128
_WRITE_BYTES_MAX: Final = 64  # acknowledgements; HTTP answers were measured to gain nothing
_pack_request: Final = REQUEST.pack


class SocketOutput:
    """All writes to one transport."""

    def __init__(self, transport: asyncio.Transport, batches: "BatchWriter") -> None:
        self.transport = transport
        is_plain = transport.get_extra_info("sslcontext") is None
        own_socket = transport.get_extra_info("socket") if is_plain else None
        self.file: int = -1 if own_socket is None else own_socket.fileno()
        self.is_in_batch = False
        self._batches = batches

    def write(self, data: bytes) -> None:
        self.wait()
        # The connection may be lost a turn before we are told.
        if not self.transport.is_closing() and not self._batches.take(self, data):
            self.transport.write(data)

    def wait(self) -> None:
        """Returns once the kernel or the transport has all that was written."""
        while self.is_in_batch:
            self._batches.finish_oldest()

    def end_batch(self, data: bytes, sent: int) -> None:
        """After an error, the transport's own write meets it too, and ends the connection."""
        self.is_in_batch = False
        if sent < len(data) and not self.transport.is_closing():
            self.transport.write(data[max(sent, 0) :])


class _Batch:
    def __init__(self) -> None:
        self.outputs: list[SocketOutput] = []
        self.parts: list[bytes] = []
        self.sent: Future[dict[int, int]] | None = None  # by index; None until it is given to the thread


class BatchWriter:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._writes_in_turn = 0
        self._open = _Batch()
        self._under_way: deque[_Batch] = deque()
        self._has_tried = False
        self._kernel: _KernelWriter | None = None
        self._thread = ThreadPoolExecutor(1, "headrace-send")

    def take(self, output: SocketOutput, data: bytes) -> bool:
        """Whether the write has joined a batch."""
        if output.file < 0 or len(data) > _WRITE_BYTES_MAX:
            return False
        self._writes_in_turn += 1
        if self._writes_in_turn == 1:
            self._gate.last(self._end_turn)
        if self._writes_in_turn <= _WRITES_MIN:
            return False
        if not self._has_tried:
            self._has_tried, self._kernel = True, _new_kernel_writer()
        if self._kernel is None or output.transport.get_write_buffer_size():
            return False
        output.is_in_batch = True
        self._open.outputs.append(output)
        self._open.parts.append(data)
        if len(self._open.parts) == _WRITES_MAX:
            self._start()
        return True

    def finish_oldest(self) -> None:
        """Waits for the oldest batch. One that the thread does not have goes through the transports."""
        self._finish(self._under_way.popleft() if self._under_way else self._take_open())

    def close(self) -> None:
        """Once its connections have ended."""
        self._thread.shutdown()
        if self._kernel is not None:
            self._kernel.aio.close()
        self._has_tried, self._kernel = True, None

    def _take_open(self) -> _Batch:
        batch, self._open = self._open, _Batch()
        return batch

    def _finish(self, batch: _Batch) -> None:
        sent: dict[int, int] = {}
        try:
            if batch.sent is not None:
                sent = batch.sent.result()
        except OSError:  # what has left is unknown
            for output in batch.outputs:
                output.transport.abort()
        for index, output in enumerate(batch.outputs):
            output.end_batch(batch.parts[index], sent.get(index, 0))

    def _end_turn(self) -> None:
        self._writes_in_turn = 0
        if len(self._open.parts) >= _WRITES_MIN:
            self._start()
        elif self._open.parts:
            self._finish(self._take_open())

    def _start(self) -> None:
        assert self._kernel is not None
        batch = self._take_open()
        files = [output.file for output in batch.outputs]
        batch.sent = self._thread.submit(self._kernel.write_all, files, batch.parts)
        self._under_way.append(batch)
        loop = asyncio.get_running_loop()
        batch.sent.add_done_callback(lambda _: loop.call_soon_threadsafe(self._finish_sent))

    def _finish_sent(self) -> None:
        while self._under_way and (sent := self._under_way[0].sent) is not None and sent.done():
            self.finish_oldest()


class _KernelWriter:
    """Used by one thread at a time."""

    def __init__(self) -> None:
        self.aio = AioContext(_WRITES_MAX, releases_gil=True)
        # Not a local: compiled code frees one at its last use, before the kernel has read from its address.
        self._data = ctypes.create_string_buffer(_WRITES_MAX * _WRITE_BYTES_MAX)

    def write_all(self, files: list[int], parts: list[bytes]) -> dict[int, int]:
        """The sockets never block, so each takes what it has room for. Returns that, by index."""
        self._data.raw = b"".join(parts)
        address = ctypes.addressof(self._data)
        requests: list[bytes] = []
        for index, part in enumerate(parts):
            requests.append(_pack_request(index, WRITE, files[index], address, len(part), 0, 0))
            address += len(part)
        try:
            started = self.aio.submit(b"".join(requests))
        except OSError:
            return {}
        return self.aio.results(started)


def _new_kernel_writer() -> _KernelWriter | None:
    """None with one core, and where a trial fails, as in some sandboxes."""
    if (os.cpu_count() or 1) < 2:
        return None
    try:
        writer = _KernelWriter()
        one, other = socket.socketpair()
        with one, other:
            if writer.write_all([one.fileno()], [b"."]) == {0: 1}:
                return writer
        writer.aio.close()
    except OSError:
        pass
    return None
