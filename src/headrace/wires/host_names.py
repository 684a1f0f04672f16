"""Resolves the host names that clients choose.

The event loop resolves on a few shared threads, and a look-up cannot be cancelled, so a few names that
hang would hold up all others. Here each name has a thread of its own, shared by all who ask for it.
"""

import asyncio
import socket
import threading
from contextlib import suppress
from typing import Final

LOOK_UPS_MAX: Final = 256

_Outcome = list[tuple[int, str]] | str  # the families and addresses, or why there are none


class HostNames:
    def __init__(self) -> None:
        self._under_way: dict[str, asyncio.Future[_Outcome]] = {}
        self._threads = asyncio.Semaphore(LOOK_UPS_MAX)

    async def addresses(self, host: str) -> list[tuple[int, str]]:
        """The host's addresses, each with its family. Raises `OSError`. It has no time limit of its own."""
        look_up = self._under_way.get(host) or await self._start(host)
        outcome = await asyncio.shield(look_up)
        if isinstance(outcome, str):
            raise OSError(outcome)
        return outcome

    async def _start(self, host: str) -> asyncio.Future[_Outcome]:
        await self._threads.acquire()
        if host in self._under_way:  # another look-up began while this one waited for a thread
            self._threads.release()
            return self._under_way[host]
        loop = asyncio.get_running_loop()

        def finish(outcome: _Outcome) -> None:
            self._threads.release()
            self._under_way.pop(host).set_result(outcome)

        def work() -> None:
            outcome = _look_up(host)
            with suppress(RuntimeError):  # the server has stopped meanwhile
                loop.call_soon_threadsafe(finish, outcome)

        look_up = self._under_way[host] = loop.create_future()
        try:
            threading.Thread(target=work, name="look-up", daemon=True).start()
        except RuntimeError as error:
            finish(str(error))
        return look_up


def _look_up(host: str) -> _Outcome:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        return str(error)
    return list(dict.fromkeys((int(info[0]), _with_zone(info[4])) for info in found))


def _with_zone(address: tuple[object, ...]) -> str:
    """A link-local IPv6 address means nothing without its interface."""
    return f"{address[0]}%{address[3]}" if len(address) == 4 and address[3] else str(address[0])
