"""Requests and answers, to whichever process serves a unit."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Final

from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.errors import Unavailable
from headrace.core.gate import Gate
from headrace.core.waiting import on_disk
from headrace.wires.http.errors import HttpError

Handler = Callable[..., Awaitable[Any]]

RETRY_GAP_S: Final = 0.2

_log = logging.getLogger(__name__)

_SERVICE: Final = "calls"
_WAIT_FOR_OWNER_S: Final = 10
_WAIT_FOR_COMMIT_S: Final = 15
_OUTSTANDING_MAX: Final = 10_000


class UnitUnavailable(HttpError):
    def __init__(self, detail: str) -> None:
        super().__init__(503, detail, {"Retry-After": "2"})


class RpcClient:
    def __init__(self, member: Member, unit: str, service: str = _SERVICE) -> None:
        self._unit = unit
        self._channel: Channel | None = None
        self._is_open = asyncio.Event()
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Frame]] = {}
        member.keep_open(unit, service, self._opened)

    @property
    def is_open(self) -> bool:
        return self._channel is not None and not self._channel.closed

    async def call(self, name: str, *arguments: object) -> Any:
        """Raises the handler's `HttpError`, or `UnitUnavailable`."""
        if not self.is_open:
            await self._wait_until_open()
        assert self._channel is not None
        if len(self._answers) >= _OUTSTANDING_MAX:
            raise UnitUnavailable(f"{_OUTSTANDING_MAX} requests are waiting for {self._unit} already")
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        self._channel.send([number, name, arguments])
        try:
            result, refusal = await answer
        finally:
            del self._answers[number]
        if refusal is not None:
            raise UnitUnavailable(refusal[1]) if refusal[0] == 503 else HttpError(*refusal)
        return result

    async def call_with_retry(self, name: str, *arguments: object) -> Any:
        """For calls that are safe to repeat: it tries until one is answered."""
        while True:
            with contextlib.suppress(HttpError):
                return await self.call(name, *arguments)
            await asyncio.sleep(RETRY_GAP_S)

    async def _wait_until_open(self) -> None:
        try:
            async with asyncio.timeout(_WAIT_FOR_OWNER_S):
                while not self.is_open:
                    self._is_open.clear()
                    await self._is_open.wait()
        except TimeoutError:
            raise UnitUnavailable(f"no node serves {self._unit} now; see /readyz on each node") from None

    def _opened(self, channel: Channel) -> None:
        self._channel = channel
        channel.on_frames = self._answered
        channel.on_closed.append(self._lost)
        self._is_open.set()

    def _answered(self, frames: list[Frame]) -> None:
        for number, *outcome in frames:
            if (answer := self._answers.get(number)) is not None and not answer.done():
                answer.set_result(outcome)

    def _lost(self) -> None:
        text = f"the node that served {self._unit} was lost; the request may or may not have taken effect"
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(UnitUnavailable(text))


def serve_rpc(
    member: Member, unit: str, gate: Gate | None, handlers: dict[str, Handler], service: str = _SERVICE
) -> None:
    """With a `gate`, each answer waits for the commit of all that was changed before it."""

    async def answer(channel: Channel, number: int, name: str, arguments: list[Any]) -> None:
        result = refusal = None
        try:
            result = await handlers[name](*arguments)
        except HttpError as error:
            refusal = [error.status, error.detail, error.headers]
        except Unavailable as error:
            refusal = [503, str(error), {}]
        except Exception:
            _log.exception("the call %s failed", name)
            refusal = [500, "the server failed; its log has the cause"]
        try:
            if gate is not None and (gate.latest > gate.synced or gate.failed):
                await asyncio.wait_for(on_disk(gate), _WAIT_FOR_COMMIT_S)
        except TimeoutError:
            text = f"{unit} cannot commit now; the request may or may not take effect. See /readyz"
            result, refusal = None, [503, text, {}]
        channel.send([number, result, refusal])

    def accept(channel: Channel) -> None:
        def start(frames: list[Frame]) -> None:
            for frame in frames:
                member.spawn(answer(channel, *frame))

        channel.on_frames = start

    member.offer(unit, service, accept)
