"""Sends each message from a process of its own.

Apprise blocks, opens its own sockets and logs its URLs. A process can be ended at the time limit, its log
can be dropped, and it can be made to ask the outbound policy before each connection.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from headrace.twins.outbound import Unreachable
from headrace.wires.http_client import AddressPolicy

_PROCESSES_MAX: Final = 4
_WORKER: Final = str(Path(__file__).with_name("worker.py"))


class AppriseProcesses:
    def __init__(self, policy: AddressPolicy) -> None:
        self._policy = policy
        self._places = asyncio.Semaphore(_PROCESSES_MAX)

    async def notify(self, url: str, title: str, text: str, kind: str, timeout_ms: int) -> None:
        try:
            async with self._places, asyncio.timeout(timeout_ms / 1000):
                await self._run(msgspec.json.encode([url, title, text, kind]))
        except TimeoutError:
            raise Unreachable(f"no answer within {timeout_ms} ms", timed_out=True) from None
        except (OSError, RuntimeError) as error:  # uvloop raises the latter for a pipe that has closed
            raise Unreachable(f"Apprise could not be run: {type(error).__name__}") from None

    async def _run(self, request: bytes) -> None:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", _WORKER),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=os.environ | {"no_proxy": "*"},  # a proxy would hide the address from the policy
        )
        assert process.stdin is not None and process.stdout is not None
        failure = "Apprise made no connection"
        try:
            process.stdin.write(request + b"\n")
            async for line in process.stdout:
                address, port = msgspec.json.decode(line, type=tuple[str, int])
                refusal = self._policy(address, port)
                failure = refusal or f"Apprise could not deliver it to {address} port {port}"
                process.stdin.write(b"no\n" if refusal else b"yes\n")
            if await process.wait() != 0:
                raise Unreachable(failure)
        finally:
            process.stdin.close()
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
