"""Searches and history at ten times the usual size. Cost must grow no faster than the data that is read."""

import functools
import itertools
import socket
import statistics
import time

import history_rows
import search_rows
import servers
from history_rows import HOUR, ONE_SIGNAL, SECONDS, SIGNALS, SIGNALS_EACH, START
from main_job_rows import get
from route_rows import packet, text

_SAMPLES_PER_MESSAGE = 100
_PUBACK_BYTES = 4


def report(title, small_ms, large_ms, data_ratio):
    print(
        f"{title}: {small_ms:,.1f} ms, and {large_ms:,.1f} ms at ten times the size: "
        f"{large_ms / small_ms:.1f}× the time for {data_ratio}× the data",
        flush=True,
    )


def searches(rounds):
    stores = [search_rows.headrace(size) for size in (search_rows.TWINS, 10 * search_rows.TWINS)]
    for store, signal in itertools.product(stores, search_rows.SIGNALS):
        store.connect().search(orderBy=f"{signal};desc")  # which loads its column
    for title, arguments, ask, _ in search_rows.SEARCHES.values():
        for store in stores:
            ask(store.connect(), *arguments())  # which loads the columns
        times = [
            [search_rows.medians_ms(store, ask, arguments, 1) for store in stores] for _ in range(rounds)
        ]
        medians = map(statistics.median, zip(*times, strict=True))
        report(f"{search_rows.TWINS:,} twins, {title}", *medians, 10)
    print(f"Peak memory with {stores[1].size:,} twins: {stores[1].server.memory_mib('VmHWM'):.0f} MiB")


def publish_in_bulk(server, seconds):
    with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as link:
        link.sendall(packet(0x10, text("MQTT") + b"\x04\x02\0\0" + text("gateway")))
        link.recv(4, socket.MSG_WAITALL)
        for first in range(0, seconds, _SAMPLES_PER_MESSAGE):
            for signal in range(SIGNALS):
                samples = ",".join(
                    f'{{"value":{history_rows.value_of(signal, second)},"sourceTsMs":{START + second}000}}'
                    for second in range(first, min(first + _SAMPLES_PER_MESSAGE, seconds))
                )
                body = '{"identity":{"device":"d%d"},"body":{"signal":{"id":"s%d"},"samples":[%s]}}'
                payload = (body % (*divmod(signal, SIGNALS_EACH), samples)).encode()
                link.sendall(packet(0x32, text("readings") + (signal + 1).to_bytes(2) + payload))
            link.recv(SIGNALS * _PUBACK_BYTES, socket.MSG_WAITALL)
    servers.wait_for(lambda: not get(server, "/api/v1/routes")["items"][0]["queueDepth"], "the route")


def history_ms(seconds, rounds):
    """The processor time of writing, and then the time of each query."""
    with history_rows.empty_headrace() as server:
        before = server.cpu_s()
        publish_in_bulk(server, seconds)
        time.sleep(history_rows.SETTLE_S)
        spent_ms = (server.cpu_s() - before) * 1000
        query = functools.partial(history_rows.ours, readings=1, server=lambda: server)
        queries = [
            query(HOUR, **ONE_SIGNAL, to=(START + HOUR) * 1000),
            query(-(-seconds // 60), **ONE_SIGNAL, bucket="1m"),
            query(-(-seconds // 3600) * SIGNALS, type="Device", bucket="1h"),
        ]
        return [spent_ms, *(1000 / measure(rounds) for measure in queries)]


def history(rounds):
    titles = {"writing": 10, "one hour raw": 1, "one signal by the minute": 10, "200 signals by the hour": 10}
    times = [history_ms(seconds, rounds) for seconds in (SECONDS, 10 * SECONDS)]
    for (title, data_ratio), small_ms, large_ms in zip(titles.items(), *times, strict=True):
        report(f"{SECONDS * SIGNALS:,} readings, {title}", small_ms, large_ms, data_ratio)


FIGURES = {"search-10x": searches, "history-10x": history}
