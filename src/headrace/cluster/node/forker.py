"""The process that a node's workers are forked from, so that one which starts again has nothing to import.

For each worker the front passes it one end of a socket pair. That becomes the worker's standard input,
and when the worker has ended, the forker writes its exit code there. Only the forker ends a worker that
hangs, so no worker outlives it.
"""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Final

_REAP_EVERY_S: Final = 0.05
_STOP_GRACE_S: Final = 15
_WATCH_FORKER_EVERY_S: Final = 0.5
_PR_SET_PDEATHSIG: Final = 1


class Forker:
    """The front's side."""

    def __init__(self, command: list[str]) -> None:
        """`command` must call `fork_on_request`."""
        self._command = command
        self._launch()

    async def new_worker(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._process.poll() is not None:
            self._requests.close()
            self._launch()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):  # the caller then sees a worker that ended
            socket.send_fds(self._requests, [b"+"], [theirs.fileno()])
        return await asyncio.open_connection(sock=ours)

    async def close(self) -> None:
        """Returns when its workers have ended, so close their input first."""
        self._requests.close()
        await asyncio.to_thread(self._process.wait)

    def _launch(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(self._command, stdin=theirs.fileno())


def fork_on_request() -> None:
    """Returns only in a new worker. Call it before any thread or event loop starts."""
    inputs: dict[int, int] = {}  # the descriptor of each worker's input, by its process id
    forker = os.getpid()
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as requests:
        requests.settimeout(_REAP_EVERY_S)
        while True:
            _report_ended(inputs)
            try:
                _, received, _, _ = socket.recv_fds(requests, 1, 1)
            except TimeoutError:
                continue
            if not received:
                break
            if (pid := os.fork()) == 0:
                _die_with(forker)
                os.dup2(received[0], sys.stdin.fileno())
                for descriptor in (*received, *inputs.values()):
                    os.close(descriptor)
                return
            inputs[pid] = received[0]
    _see_out(inputs)
    sys.exit()


def _die_with(forker: int) -> None:
    def watch() -> None:
        while os.getppid() == forker:
            time.sleep(_WATCH_FORKER_EVERY_S)
        os.kill(os.getpid(), signal.SIGKILL)

    is_arranged = _have_kernel_kill_orphan()
    if not is_arranged or os.getppid() != forker:  # it may have ended before the kernel was asked
        threading.Thread(target=watch, name="headrace-watch-forker", daemon=True).start()


def _have_kernel_kill_orphan() -> bool:
    """Unlike a thread, this also ends a process that is stopped, or stuck with the interpreter's lock."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) == 0)


def _report_ended(inputs: dict[int, int]) -> None:
    for pid in list(inputs):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with contextlib.suppress(ConnectionError):
                os.write(inputs[pid], b"%d\n" % os.waitstatus_to_exitcode(status))
            os.close(inputs.pop(pid))


def _see_out(inputs: dict[int, int]) -> None:
    deadline_s = time.monotonic() + _STOP_GRACE_S
    while inputs:
        if time.monotonic() > deadline_s:  # no client was told of anything that they have not committed
            for pid in inputs:
                os.kill(pid, signal.SIGKILL)
        time.sleep(_REAP_EVERY_S)
        _report_ended(inputs)
