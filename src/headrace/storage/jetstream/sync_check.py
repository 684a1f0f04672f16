"""Asks the NATS servers whether they sync before they answer.

A client cannot see that. It is in each server's `varz`, at its monitoring port or through the system account.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Final

import aiohttp
import msgspec
from nats import errors

from headrace.core.tls import client_context
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats

_ANSWER_S_MAX: Final = 2
_MONITOR_S_MAX: Final = 10  # a busy server is slow to gather its figures
_ANSWER_BYTES_MAX: Final = 1 << 20
_SYSTEM_SUBJECT: Final = "$SYS.REQ.SERVER.PING.VARZ"


class _JetStreamConfig(msgspec.Struct):
    sync_always: bool = False  # NATS 2.9 has no such setting


class _MetaGroup(msgspec.Struct):
    leader: str = ""
    cluster_size: int = 0  # a guess until there is a leader


class _JetStream(msgspec.Struct):
    config: _JetStreamConfig | None = None
    meta: _MetaGroup | None = None  # a server alone has none


class Varz(msgspec.Struct):
    server_id: str
    server_name: str
    version: str
    jetstream: _JetStream = msgspec.field(default_factory=_JetStream)


class _SystemAnswer(msgspec.Struct):
    data: Varz


@dataclass
class Survey:
    answers: list[Varz] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    reaches_all: bool = False  # whether the question went to every server that is up

    def doubt(self, connected_id: str) -> str:
        """Why it is not yet known that NATS syncs, or "" if it does. Raises `StoreError` if it does not.

        A minority of the servers may be down, as at any other time.
        """
        storing = {each.server_id: each for each in self.answers if each.jetstream.config}
        for server in storing.values():
            if server.jetstream.config and not server.jetstream.config.sync_always:
                raise StoreError(
                    f"the NATS server {server.server_name} ({server.version}) answers before it syncs, so a "
                    "power cut could lose acknowledged messages. Set `sync_interval: always` in its "
                    "jetstream block (NATS 2.10 or later), or say --allow-unsynced if replication is enough"
                )
        failures = "; ".join(self.failures)
        if all(each.server_id != connected_id for each in self.answers):
            if failures or not connected_id:
                return failures or "cannot reach NATS"
            raise StoreError("the NATS server that --nats leads to is not among those that were asked")
        groups = [each.jetstream.meta for each in storing.values() if each.jetstream.meta]
        if not storing or (groups and not any(group.leader for group in groups)):
            return failures or "JetStream has no leader"
        size = max((group.cluster_size for group in groups), default=1)
        if not self.reaches_all and (named := len(storing) + len(self.failures)) < size:
            raise StoreError(f"JetStream has {size} servers, and --nats-monitor names {named}; name them all")
        return "" if 2 * len(storing) > size else failures or "most NATS servers do not answer"

    def leader_that_miscounts(self) -> str:
        """The name of a metadata leader that counts fewer JetStream servers than have answered, or "".

        NATS 2.10 can elect one at its first start, which then finds "no suitable peers" until it restarts.
        The count can stay low after that, so it means something only together with that error.
        """
        groups = {each.server_name: each.jetstream.meta for each in self.answers if each.jetstream.meta}
        leaders = (name for name, group in groups.items() if group.leader == name)
        return next((name for name in leaders if groups[name].cluster_size < len(groups)), "")


async def ask_monitors(urls: list[str]) -> Survey:
    survey = Survey()
    # Loading the authorities takes long enough to hold up a front's clients, and the connections below.
    uses_tls = any(url.lower().startswith("https:") for url in urls)
    tls = await asyncio.to_thread(client_context) if uses_tls else None

    async def ask(session: aiohttp.ClientSession, url: str) -> None:
        address = url.rpartition("@")[2]  # with no password
        try:
            async with session.get(f"{url.rstrip('/')}/varz", ssl=tls or True) as response:
                body = b""
                while len(body) <= _ANSWER_BYTES_MAX and (part := await response.content.readany()):
                    body += part
            survey.answers.append(msgspec.json.decode(body, type=Varz))
        except msgspec.DecodeError:
            survey.failures.append(f"{address} answers {response.status}, and not as a NATS monitor does")
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error.strerror if isinstance(error, OSError) else None
            survey.failures.append(f"no answer from {address} ({cause or type(error).__name__})")

    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=_MONITOR_S_MAX, sock_connect=_ANSWER_S_MAX)
    ) as session:
        await asyncio.gather(*(ask(session, url) for url in urls))
    return survey


async def ask_system_account(urls: list[str]) -> Survey:
    survey, system = Survey(reaches_all=True), Nats("system")
    try:
        async with asyncio.timeout(_ANSWER_S_MAX):
            await system.connect(urls, "headrace sync check")
        inbox = await system.client.subscribe(system.client.new_inbox())
        await system.client.publish(_SYSTEM_SUBJECT, reply=inbox.subject)
        with contextlib.suppress(TimeoutError):  # nothing says which answer is the last
            async with asyncio.timeout(_ANSWER_S_MAX):
                async for message in inbox.messages:
                    survey.answers.append(msgspec.json.decode(message.data, type=_SystemAnswer).data)
    except (errors.Error, TimeoutError, msgspec.DecodeError):
        pass
    finally:
        await system.close()
    if not survey.answers:
        survey.failures.append("no answer through --nats-system; its user must be in NATS's system account")
    return survey
