"""Line protocol over HTTP, into the starter's twins and their history, beside InfluxDB.

Two clients send bodies of 5,000 values from the real recordings, for 200 series. Both servers sync before
they answer. The rate is in values, and a run counts only if all of them can then be read back.
"""

import functools
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from urllib.parse import urlencode
from urllib.request import urlopen

import peers
import servers
from history_rows import START, value_of
from measuring import Lost, Row

SERIES = 200
VALUES_PER_BODY = 5000
BODIES_PER_SECOND = 40  # of `--seconds`, which here sets the amount of work
CLIENTS = 2


@functools.cache
def bodies(fields, seconds):
    def line(number):
        second, series = divmod(number, SERIES)
        values = ",".join(f"f{n}={value_of(series * fields + n, second)}" for n in range(fields))
        return f"room,site=s{series % 10},device=d{series} {values} {START + second}000000000"

    size = VALUES_PER_BODY // fields
    starts = range(0, size * BODIES_PER_SECOND * seconds, size)
    return ["\n".join(map(line, range(start, start + size))).encode() for start in starts]


def send(port, share):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for body in share:
        connection.request("POST", "/write?db=plant", body)
        with connection.getresponse() as answer:
            if (text := answer.read()) or answer.status != 204:
                raise Lost(f"a write was answered with {answer.status}: {text[:200]}")
    connection.close()


def timed(port, work, wait_for_backlog=lambda: None):
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(functools.partial(send, port), [work[n::CLIENTS] for n in range(CLIENTS)]))
    wait_for_backlog()
    return time.perf_counter() - began


def rate(work, stored, took_s):
    if stored != len(work) * VALUES_PER_BODY:
        raise Lost(f"{stored} of {len(work) * VALUES_PER_BODY} values were stored")
    return stored / took_s


def get(port, path, **query):
    with urlopen(f"http://127.0.0.1:{port}{path}?{urlencode(query)}") as answer:
        return json.load(answer)


def headrace(fields, seconds):
    work = bodies(fields, seconds)
    with servers.headrace(files("headrace.cli").joinpath("starter.yaml")) as server:
        port = server.ports["http"]

        def wait_for_backlog():
            while get(port, "/api/v1/routes/influx")["queueDepth"]:
                time.sleep(0.01)

        took_s = timed(port, work, wait_for_backlog)
        counts = get(port, "/api/v1/twins/history", type="Measurement", bucket="3650d", fn="count")
        return rate(work, sum(row["value"] for row in counts if row["attribute"] != "tags"), took_s)


def influxdb(fields, seconds):
    work, [port] = bodies(fields, seconds), servers.free_ports(1)
    with peers.influxdb(port):
        with urlopen(f"http://127.0.0.1:{port}/query", b"q=CREATE+DATABASE+plant") as answer:
            answer.read()  # it drops a query whose client has left
        took_s = timed(port, work)
        [counts] = get(port, "/query", db="plant", q="SELECT count(*) FROM room")["results"][0]["series"]
        return rate(work, sum(counts["values"][0][1:]), took_s)


def row(title, fields):
    candidates = {"Headrace": headrace, "InfluxDB": influxdb}
    return Row(title, {name: functools.partial(each, fields) for name, each in candidates.items()}, 0.5)


ROWS = {
    "line-protocol": row("Line protocol into twins, 10 fields to a line", 10),
    "line-protocol-narrow": row("Line protocol into twins, 1 field to a line", 1),
}
