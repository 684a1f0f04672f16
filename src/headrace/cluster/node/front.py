"""A node's own process: it takes the clients, passes them on, and keeps the node's workers running."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final

from headrace.api.ngsi_ld.common import plain_refusal
from headrace.cluster.brokers import directory
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.ingest.front_ingest import FrontIngest, keep_ingesting
from headrace.cluster.ingest.mqtt_proxy import MqttProxy
from headrace.cluster.leases import BROKER_JOBS, TWINS
from headrace.cluster.member import FRONT, Member
from headrace.cluster.node.busy_workers import vouch_for_busy_workers
from headrace.cluster.node.checks import check_node, has_logins
from headrace.cluster.node.forker import Forker
from headrace.cluster.node.gateway import Gateway
from headrace.cluster.node.health import Health
from headrace.cluster.node.nats_checks import NatsChecks
from headrace.cluster.node.supervisor import Supervisor
from headrace.cluster.transport.rpc import RpcClient
from headrace.cluster.transport.shared_values import CopiedValues
from headrace.cluster.tunnel.client import Tunnels
from headrace.config.loading import Loaded
from headrace.core.gate import Gate
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import ConfigError
from headrace.server.listeners import Listeners
from headrace.server.reloading import preparing_reload, warn_of_fixed_keys
from headrace.server.resources import memory_bytes_max, resident_bytes
from headrace.storage.sqlite.folder import DataFolder
from headrace.twins.model.times import format_instant
from headrace.wires.addresses import address_text
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.service import HttpService
from headrace.wires.http.session import HttpSession
from headrace.wires.listener import wire_of
from headrace.wires.product import product_version

_log = logging.getLogger(__name__)

_LOOK_AT_MEMORY_EVERY_S: Final = 0.2


class Front:
    def __init__(self, load: Callable[[], Loaded], on_failure: Callable[[Exception], None]) -> None:
        self.loaded = load()
        check_node(self.loaded)
        config = self._started_with = self.loaded.config
        self.member = Member(config, FRONT, on_failure)
        self.member.roster.need_logins(has_logins(config))
        self._nats_checks = NatsChecks(self.member.nats, config.cluster)
        self._brokers = Brokers(self.member, directory.Directory())
        self.health = Health(self.member, self._nats_checks, self._brokers.directory)
        self._load = load
        self._gate = Gate(LoopClock(), lambda done: done(), on_failure)  # it stores nothing
        has_wires = "wires" in config.cluster.roles
        wires = {
            wire: each for wire, each in config.listeners().items() if has_wires or wire_of(wire) == "http"
        }
        self.listeners = Listeners(self._gate, wires, self.loaded.folder)
        self._tunnels = Tunnels(self.member, self._gate.clock, self._brokers.directory)
        self._ingests = [
            FrontIngest(self._gate, each, self.loaded.folder) for each in self._tunnels.by_broker
        ]
        self._supervisors: list[Supervisor] = []

    @asynccontextmanager
    async def serving(
        self, forker_command: list[str], orders_for: Callable[[str], bytes]
    ) -> AsyncIterator[None]:
        """It serves at once, so that /readyz can say what it is waiting for."""
        config = self.loaded.config
        async with AsyncExitStack() as stack:
            stack.callback(DataFolder(Path(config.data).resolve()).release)
            stack.callback(self.listeners.release)
            self.listeners.bind()
            addresses = {wire: address_text(*address) for wire, address in self.listeners.addresses.items()}
            about = {"version": product_version(), "roles": config.cluster.roles, "addresses": addresses}
            self.member.roster.own.about |= about
            stack.push_async_callback(self.member.leave)
            is_safe = asyncio.Event()
            self.member.spawn(self._join(is_safe))
            forker = Forker(forker_command)
            stack.push_async_callback(forker.close)
            workers = stack.enter_context(ExitStack())

            def start_worker(job: str) -> None:
                supervisor = Supervisor(job, forker, orders_for(job), self.member.roster.worker_ended)
                self._supervisors.append(supervisor)
                workers.callback(self.member.spawn(supervisor.keep_running(is_safe)).cancel)

            for role in config.cluster.roles:
                start_worker(role)
            stack.callback(self.member.spawn(self._follow_directory(start_worker)).cancel)
            stack.push_async_callback(self._add_sessions().close)
            stack.push_async_callback(self.listeners.close_connections)
            stack.callback(self.listeners.stop_reading)
            await self.listeners.serve()
            yield

    async def reload(self) -> None:
        """Raises `ConfigError`, which the list of nodes then shows."""
        about = self.member.roster.own.about
        try:
            await self._reload()
            about.pop("refused_reload", None)
        except ConfigError as error:
            about["refused_reload"] = [format_instant(time.time_ns() // 1_000_000 * 1000), str(error)[:2000]]
            raise
        finally:
            self.member.roster.announce()

    async def _reload(self) -> None:
        with preparing_reload():
            loaded = self._load()
            check_node(loaded)
            apply = self.listeners.prepare(loaded.config.listeners())
        # Only the brokers know whether the topology fits, so nothing else changes before it has agreed.
        for supervisor in self._supervisors:
            if supervisor.role == "wires" and (cause := await supervisor.reload()):
                raise ConfigError("", cause)
        await apply()
        warn_of_fixed_keys(self._started_with, loaded)
        self.loaded = loaded
        self.member.roster.need_logins(has_logins(loaded.config))
        others = [each for each in self._supervisors if each.role != "wires"]
        causes = await asyncio.gather(*(each.reload() for each in others))
        for supervisor, cause in zip(others, causes, strict=True):
            if cause:
                raise ConfigError("", f"the {supervisor.role} worker keeps it, though others do not: {cause}")

    async def _join(self, is_safe: asyncio.Event) -> None:
        await self.member.connect()
        # Before anything is stored, so that a refusal changes nothing.
        await self._nats_checks.confirm_syncing()
        is_safe.set()
        explaining = self.member.spawn(self._nats_checks.explain_delay())
        await self.member.join()
        explaining.cancel()
        self.member.spawn(vouch_for_busy_workers(self.member.roster))
        for key in ("partitions", "brokers"):
            if (fixed := getattr(self.member.nats.metadata, key)) != getattr(self.member.config.cluster, key):
                _log.warning("cluster.%s stays %d, as at the cluster's first start", key, fixed)
        if "wires" in self.loaded.config.cluster.roles:
            self.member.spawn(keep_ingesting(self.member, self._ingests))
            self.member.spawn(self._watch_memory())
        await asyncio.gather(self.health.watch(), self._nats_checks.keep_checking())

    async def _follow_directory(self, start_worker: Callable[[str], None]) -> None:
        """A wires node has a worker for each broker that is in use."""
        known, copy = self._brokers.directory, CopiedValues(self._brokers.home, [directory.VALUE])
        while True:
            started = known.in_use
            known.follow((await copy.changes())[directory.VALUE])
            for job in (
                BROKER_JOBS[started : known.in_use] if "wires" in self.loaded.config.cluster.roles else ()
            ):
                start_worker(job)

    async def _watch_memory(self) -> None:
        """Large MQTT packets are put together here."""
        while True:
            is_short = resident_bytes() > memory_bytes_max(self.loaded.config)
            for listener in self.listeners.by_name.values():
                listener.is_short_of_memory = is_short
            await asyncio.sleep(_LOOK_AT_MEMORY_EVERY_S)

    def _add_sessions(self) -> HttpService:
        member, config = self.member, self.loaded.config.http
        gateway = Gateway(self._brokers, RpcClient(member, TWINS), self._tunnels)

        async def answer(request: Request) -> Response:
            if request.raw_path not in ("/healthz", "/readyz"):
                return await gateway.forward(request)
            trouble = self.health.trouble() if request.raw_path == "/readyz" else ""
            text = f"not ready: {trouble}" if trouble else "ready" if request.raw_path == "/readyz" else "ok"
            return Response(503 if trouble else 200, f"{text}\n".encode(), {"Content-Type": "text/plain"})

        refusals = HttpRouter()
        refusals.render_errors("/ngsi-ld/", plain_refusal)
        service = HttpService(config, refusals, self._gate, answer, "https" if config.tls else "http")
        for key, each in config.by_key("http").items():
            self.listeners.add(key, partial(HttpSession, service=service.for_listener(each)))
        for key, listener in self.loaded.config.listeners().items():
            if wire_of(key) == "mqtt":
                self.listeners.add(
                    key, partial(MqttProxy, self._tunnels, self._ingests, key, listener.namespace)
                )
            elif wire_of(key) != "http":
                self.listeners.add(key, partial(self._tunnels.session, key, listener.namespace))
        return service
