"""`headrace serve --nats`: a node's front as a process. Run as a module, it forks that node's workers."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import msgspec

from headrace.cli import logs
from headrace.cli.banner import opening_lines
from headrace.cli.exits import refuse
from headrace.cli.process import EXIT_STORE_FAILED, exit_at_once, reload_on_hangup, run_process, watch_signals
from headrace.cluster.leases import BROKER_JOBS
from headrace.cluster.member import Member
from headrace.cluster.node.forker import fork_on_request
from headrace.cluster.node.front import Front
from headrace.cluster.node.supervisor import reload_answer
from headrace.config.loading import load
from headrace.core.loop_monitor import LOOP_MONITOR
from headrace.core.settings import ConfigError
from headrace.storage.errors import StoreError

if TYPE_CHECKING:
    from headrace.cluster.workers.base import Worker

_log = logging.getLogger("headrace")


class _Orders(msgspec.Struct):
    role: str
    path: str | None
    overrides: dict[str, str]
    front: str
    addresses: dict[str, tuple[str, int]]


def run_node(path: Path | None, overrides: dict[str, str]) -> None:
    if path is not None and not _can_be_read_again(path):
        refuse(f"{path}: each worker of a node reads the config again; save it as a file and name that")
    run_process(_be_the_front(path, overrides))


def _can_be_read_again(path: Path) -> bool:
    """A pipe is empty by then, and a descriptor's name means something else in another process."""
    return path.is_file() and not str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))


async def _be_the_front(path: Path | None, overrides: dict[str, str]) -> None:
    def orders_for(role: str) -> bytes:
        address, listening = front.member.endpoint.address, front.listeners.addresses
        return msgspec.json.encode(_Orders(role, str(path) if path else None, overrides, address, listening))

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
    async with front.serving([sys.executable, "-m", __name__], orders_for):
        node = f"  Node   {config.cluster.node_name()} ({', '.join(config.cluster.roles)})"
        print("\n".join([*opening_lines(front.loaded, front.listeners.addresses), node]), flush=True)
        gc.freeze()
        front.member.spawn(say_when_ready())
        await reload_on_hangup(signals, reload)


def _be_the_forker() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # these are for the front to pass on
        signal.signal(number, signal.SIG_IGN)
    from headrace.cluster.workers import further_broker, home_broker, routes, twins

    kinds: dict[str, type[Worker]] = {
        **dict.fromkeys(BROKER_JOBS, further_broker.FurtherBrokerWorker),
        "wires": home_broker.HomeBrokerWorker,
        "routes": routes.RoutesWorker,
        "twins": twins.TwinsWorker,
    }
    gc.freeze()  # or each worker's collector would write to the pages that they share
    fork_on_request()
    run_process(_be_a_worker(kinds))


async def _be_a_worker(kinds: "dict[str, type[Worker]]") -> None:
    from_front = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(from_front), sys.stdin
    )
    if not (line := await from_front.readline()):  # the front stopped as it asked for this worker
        return
    orders = msgspec.json.decode(line, type=_Orders)
    role = orders.role
    with contextlib.suppress(OSError):  # Linux's name for it in `top`, since all have one command line
        Path("/proc/self/comm").write_text(f"headrace-{role}")
    path = None if orders.path is None else Path(orders.path)
    config = load(path, orders.overrides).config
    logs.configure(config.logging)
    member = Member(config, role, _fail, orders.front)
    worker = kinds[role](member, lambda: load(path, orders.overrides), orders.addresses)
    gc.freeze()

    async def work() -> None:
        await member.connect()
        await member.join()
        await worker.run()

    async def obey_front() -> None:
        while await from_front.readline():
            refusal = ""
            try:
                await worker.reload()
                logs.configure(worker.loaded.config.logging)
            except ConfigError as error:
                _log.error("the old config stays in force for %s: %s", role, error)
                refusal = str(error)
            with contextlib.suppress(OSError, ValueError):  # the front may have gone
                os.write(sys.stdin.fileno(), reload_answer(refusal))
        worker.is_done.set()

    working = member.spawn(work())
    member.spawn(obey_front())
    with LOOP_MONITOR.watching():
        await worker.is_done.wait()
    working.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.wait([working]), member.config.cluster.lease_secs)
    await member.leave()
    os._exit(0)  # without a quorum, its last commit would never end


def _fail(error: Exception) -> NoReturn:
    if isinstance(error, ConfigError | StoreError):
        _log.error("%s", error)
        os._exit(EXIT_STORE_FAILED)
    exit_at_once(error)


if __name__ == "__main__":
    _be_the_forker()
