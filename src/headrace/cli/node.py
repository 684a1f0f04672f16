"""`headrace serve --nats`: a node's front as a process. Run as a module, it is one of that node's workers."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

from headrace.cli import logs
from headrace.cli.banner import opening_lines
from headrace.cli.process import EXIT_STORE_FAILED, exit_at_once, reload_on_hangup, run_process, watch_signals
from headrace.cluster.front import Front
from headrace.cluster.member import Member
from headrace.config.loading import load
from headrace.core.settings import ConfigError
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.log import Superseded

_log = logging.getLogger("headrace")


class _Orders(msgspec.Struct):
    path: str | None
    overrides: dict[str, str]
    front: str
    addresses: dict[str, tuple[str, int]]


def run_node(path: Path | None, overrides: dict[str, str]) -> None:
    run_process(_be_the_front(path, overrides))


async def _be_the_front(path: Path | None, overrides: dict[str, str]) -> None:
    def recipe(role: str, front: Front) -> tuple[list[str], bytes]:
        orders = _Orders(
            str(path) if path else None, overrides, front.member.endpoint.address, front.listeners.addresses
        )
        return [sys.executable, "-m", __name__, role], msgspec.json.encode(orders)

    async def say_when_ready() -> None:
        while front.health.trouble():
            await asyncio.sleep(0.05)
        print("Ready.", flush=True)

    async def reload() -> None:
        await front.reload()
        logs.configure(front.loaded.config.logging)

    signals = watch_signals()
    front = Front(lambda: load(path, overrides), _fail)
    config = front.loaded.config
    logs.configure(config.logging)
    async with front.serving(recipe):
        node = f"  Node   {config.cluster.node_name()} ({', '.join(config.cluster.roles)})"
        print("\n".join([*opening_lines(front.loaded, front.listeners.addresses), node]), flush=True)
        gc.freeze()
        front.member.spawn(say_when_ready())
        await reload_on_hangup(signals, reload)


async def _be_a_worker(role: str) -> None:
    from headrace.cluster.workers import routes, twins, wires

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # these are for the front to pass on
        signal.signal(number, signal.SIG_IGN)
    from_front = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(from_front), sys.stdin
    )
    orders = msgspec.json.decode(await from_front.readline(), type=_Orders)
    path = None if orders.path is None else Path(orders.path)
    config = load(path, orders.overrides).config
    logs.configure(config.logging)
    member = Member(config, role, _fail, orders.front)
    kind = {"wires": wires.WiresWorker, "routes": routes.RoutesWorker, "twins": twins.TwinsWorker}[role]
    worker = kind(member, lambda: load(path, orders.overrides), orders.addresses)
    gc.freeze()

    async def work() -> None:
        await member.join()
        await worker.run()

    working = member.spawn(work())
    while await from_front.readline():
        try:
            await worker.reload()
            logs.configure(worker.loaded.config.logging)
        except ConfigError as error:
            _log.error("the old config stays in force for %s: %s", role, error)
    working.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.wait([working]), member.config.cluster.lease_secs)
    await member.leave()
    os._exit(0)  # without a quorum, its last commit would never end


def _fail(error: Exception) -> NoReturn:
    if isinstance(error, Superseded | ConfigError | StoreError):
        _log.error("%s", error)
        os._exit(EXIT_STORE_FAILED)
    exit_at_once(error)


if __name__ == "__main__":
    run_process(_be_a_worker(sys.argv[1]))
