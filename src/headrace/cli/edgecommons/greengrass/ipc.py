"""One connection to the Greengrass nucleus. The SDK calls back on its own thread; only this file sees it."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from awscrt.io import ClientBootstrap, SocketDomain, SocketOptions
from awsiot import eventstreamrpc as rpc
from awsiot.greengrasscoreipc import model
from awsiot.greengrasscoreipc.client import GreengrassCoreIPCClient

from headrace.cli.edgecommons.launch import GREENGRASS_VARIABLES

log = logging.getLogger(__name__)

# The SDK would log each failure that we report ourselves, and at DEBUG each payload and the whole config.
logging.getLogger("awsiot").setLevel(logging.CRITICAL)

_ANSWER_S = 10
_CLOSE_S = 1

Unsubscribe = Callable[[], object]


class IpcError(Exception):
    """The nucleus cannot be reached, or does not answer."""


class IpcHungUp(IpcError):
    """The nucleus has closed the connection, or a stream on it."""


class IpcFailed(IpcError):
    """The nucleus has answered a request with an error."""


class IpcRefused(IpcFailed):
    """The error names a fault of the request, so it is of no use to repeat it."""


class IpcConnection:
    """Its methods raise `IpcError`."""

    def __init__(self, connection: rpc.Connection) -> None:
        self._client = GreengrassCoreIPCClient(connection)
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()

    async def wait_for(self, *events: asyncio.Event) -> None:
        """Until one is set. Raises if the nucleus ends the connection, or one of its subscriptions."""
        waits = [asyncio.create_task(event.wait()) for event in (self._ended, *events)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if self._ended.is_set():
            raise IpcHungUp("the nucleus hung up")

    async def publish(self, topic: str, payload: bytes, qos: int) -> None:
        """The local bus has no QoS."""
        message = model.PublishMessage(binary_message=model.BinaryMessage(message=payload))
        request = model.PublishToTopicRequest(topic=topic, publish_message=message)
        await self._call(self._client.new_publish_to_topic, request)

    async def publish_to_iot_core(self, topic: str, payload: bytes, qos: int) -> None:
        level = model.QOS.AT_LEAST_ONCE if qos else model.QOS.AT_MOST_ONCE
        request = model.PublishToIoTCoreRequest(topic_name=topic, qos=level, payload=payload)
        await self._call(self._client.new_publish_to_iot_core, request)

    async def configuration(self, component: str | None, key: str) -> object:
        request = model.GetConfigurationRequest(component_name=component, key_path=[key])
        return (await self._call(self._client.new_get_configuration, request)).value

    async def subscribe(self, topic_filter: str, take: Callable[[str, bytes], None]) -> Unsubscribe:
        """Our own messages come too: nucleus lite has no way to leave them out, so we ask for them."""

        def unpack(event: Any) -> None:
            binary = event.binary_message
            message = binary or event.json_message
            payload = (binary.message or b"") if binary else json.dumps(message.message).encode()
            take(message.context.topic if message.context else topic_filter, payload)

        mode = model.ReceiveMode.RECEIVE_ALL_MESSAGES
        request = model.SubscribeToTopicRequest(topic=topic_filter, receive_mode=mode)
        return await self._open_stream(self._client.new_subscribe_to_topic, request, unpack)

    async def subscribe_to_configuration(
        self, component: str | None, key: str, changed: Callable[[], None]
    ) -> None:
        request = model.SubscribeToConfigurationUpdateRequest(component_name=component, key_path=[key])
        new_operation = self._client.new_subscribe_to_configuration_update
        await self._open_stream(new_operation, request, lambda event: changed())

    def end_from_thread(self) -> None:
        _call_from_thread(self._loop, self._ended.set)

    async def _call(self, new_operation: Callable[[], Any], request: object) -> Any:
        async with _answer():
            operation = new_operation()
            operation.activate(request)
            response = await asyncio.wrap_future(operation.get_response())
        # Nucleus lite leaves the stream open. Closing it at once could cross another nucleus's own close.
        self._loop.call_later(_CLOSE_S, operation.close)
        return response

    async def _open_stream(
        self, new_operation: Callable[[Any], Any], request: object, take: Callable[[Any], None]
    ) -> Unsubscribe:
        stream = _StreamHandler(self._loop, take, self._ended)
        async with _answer():
            operation = new_operation(stream)
            operation.activate(request)
            await asyncio.wrap_future(operation.get_response())
        stream.expect_events()

        def unsubscribe() -> None:
            stream.is_wanted = False
            operation.close()

        return unsubscribe


class _StreamHandler(rpc.StreamResponseHandler):  # type: ignore[misc]
    def __init__(
        self, loop: asyncio.AbstractEventLoop, take: Callable[[Any], None], ended: asyncio.Event
    ) -> None:
        self.is_wanted = False  # the stream of a refused subscription closes too, which ends nothing else
        self._is_closed = False
        self._loop = loop
        self._take = take
        self._ended = ended

    def expect_events(self) -> None:
        self.is_wanted = True
        if self._is_closed:
            self._ended.set()

    def on_stream_event(self, event: Any) -> None:
        _call_from_thread(self._loop, self._take, event)

    def on_stream_error(self, error: Exception) -> bool:
        """True closes the stream. Nucleus lite passes on a publisher's base64 unchecked."""
        if isinstance(error, rpc.DeserializeError):
            _call_from_thread(
                self._loop, log.warning, "a message from the nucleus cannot be read, and is dropped"
            )
            return False
        return True

    def on_stream_closed(self) -> None:
        _call_from_thread(self._loop, self._closed)

    def _closed(self) -> None:
        self._is_closed = True
        if self.is_wanted:
            self._ended.set()


class _LifecycleHandler(rpc.LifecycleHandler):  # type: ignore[misc]
    def __init__(self, ipc: IpcConnection) -> None:
        self._ipc = ipc

    def on_disconnect(self, reason: Exception | None) -> None:
        self._ipc.end_from_thread()


@asynccontextmanager
async def connected() -> AsyncIterator[IpcConnection]:
    """The SDK's own `connect` blocks, and starts a thread for each attempt."""
    path, token = (os.environ[name] for name in GREENGRASS_VARIABLES)
    options = SocketOptions()
    options.domain = SocketDomain.Local
    connection = rpc.Connection(
        host_name=path,
        port=0,
        bootstrap=ClientBootstrap.get_or_create_static_default(),
        socket_options=options,
        connect_message_amender=rpc.MessageAmendment.create_static_authtoken_amender(token),
    )
    ipc = IpcConnection(connection)
    try:
        try:
            async with _answer():
                await asyncio.wrap_future(connection.connect(_LifecycleHandler(ipc)))
        except IpcError as error:
            raise IpcError(f"cannot log in to the nucleus at {path} with SVCUID: {error}") from None
        yield ipc
    finally:
        with suppress(IpcError):  # the SDK raises whatever had ended the connection
            async with _answer(_CLOSE_S):
                await asyncio.wrap_future(connection.close())


@asynccontextmanager
async def _answer(limit_s: float = _ANSWER_S) -> AsyncIterator[None]:
    """Limits the wait for the SDK, and translates its errors."""
    try:
        async with asyncio.timeout(limit_s):
            yield
    except TimeoutError:
        raise IpcError(f"the nucleus gave no answer in {limit_s} s") from None
    except (model.UnauthorizedError, model.InvalidArgumentsError, model.ResourceNotFoundError) as error:
        raise IpcRefused(_cause(error)) from None
    except (model.GreengrassCoreIPCError, rpc.UnmappedDataError, rpc.DeserializeError) as error:
        raise IpcFailed(_cause(error)) from None
    except (rpc.StreamClosedError, rpc.ConnectionClosedError):
        raise IpcHungUp("the nucleus hung up") from None
    except Exception as error:  # awscrt picks from many built-in types for a socket's errors
        raise IpcError(str(error)) from None


def _cause(error: Exception) -> str:
    """Nucleus lite puts its text where the SDK does not look."""
    return ": ".join(filter(None, [type(error).__name__, getattr(error, "message", None)]))


def _call_from_thread(loop: asyncio.AbstractEventLoop, action: Callable[..., None], *values: object) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(action, *values)
