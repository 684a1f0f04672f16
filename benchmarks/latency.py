"""From a publish to its subscriber's notification, while the main job runs at half of its full rate."""

import contextlib
import http.server
import json
import queue
import socket
import statistics
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import main_job_rows
import servers
from measuring import wireload
from route_rows import packet, text

SECONDS = 12
PROBES_PER_S = 125
START_S = 2  # in which the load creates its twins and windows
LOAD = f"{main_job_rows.GATEWAYS} devices=1000 subs=0"


class Subscriber(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body, now = self.rfile.read(int(self.headers["Content-Length"])), time.monotonic()
        for entity in json.loads(body)["data"]:
            if "flow" in entity:
                self.server.arrivals.put((entity["flow"]["value"], now))
            else:
                self.server.others += 1
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


@contextlib.contextmanager
def listening():
    """A subscriber. Its `arrivals` are the probes, and `others` counts the changes to other twins."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Subscriber) as subscriber:
        subscriber.arrivals, subscriber.others = queue.Queue(), 0
        threading.Thread(target=subscriber.serve_forever, daemon=True).start()
        try:
            yield subscriber
        finally:
            subscriber.shutdown()


def subscribe(server, port):
    subscription = {
        "type": "Subscription",
        "entities": [{"type": "Pump", "id": "urn:ngsi-ld:Pump:probe"}],
        "notification": {"endpoint": {"uri": f"http://127.0.0.1:{port}/"}},
    }
    url = f"http://127.0.0.1:{server.ports['http']}/ngsi-ld/v1/subscriptions"
    headers = {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(subscription).encode(), headers)).close()


def delays_ms(server, arrivals, seconds):
    """Each with the second of the run in which its probe was sent. No probe waits for the one before."""
    with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(packet(0x10, text("MQTT") + b"\x04\x02\x00\x00" + text("probe")))
        client.recv(4)
        start = time.monotonic()
        for number in range(seconds * PROBES_PER_S):
            time.sleep(max(start + number / PROBES_PER_S - time.monotonic(), 0))
            body = {"signal": {"id": "flow"}, "samples": [{"value": time.monotonic(), "quality": "GOOD"}]}
            payload = json.dumps({"identity": {"device": "probe"}, "body": body}).encode()
            packet_id = (number + 1).to_bytes(2, "big")
            client.sendall(packet(0x32, text("ecv1/probe/opcua/line1/data/flow") + packet_id + payload))
        for _ in range(seconds * PROBES_PER_S):
            sent, arrived = arrivals.get(timeout=30)
            yield sent - start, (arrived - sent) * 1000


def longest_turn(server):
    """In ms, and what held it. The server remembers a minute, which is longer than a run."""
    turn = main_job_rows.get(server, "/api/v1/nodes")["items"][0]["longestTurn"]
    if turn is None:
        return 0, "none was over 10 ms"
    return turn["milliseconds"], ": ".join(filter(None, (turn["cause"], turn["place"])))


def notification(rounds):
    """Each round has a new server with an empty store, and the probes begin with its first reading."""
    with servers.headrace(main_job_rows.CONFIG) as server:
        half = round(wireload(server, "mqtt", LOAD, SECONDS)["per_second"] / 2)
    delays, turns, rates = [], [], []
    for _ in range(rounds):
        with (
            listening() as subscriber,
            servers.headrace(main_job_rows.CONFIG) as server,
            ThreadPoolExecutor() as pool,
        ):
            subscribe(server, subscriber.server_port)
            load = pool.submit(wireload, server, "mqtt", f"{LOAD} rate={half}", SECONDS)
            delays += delays_ms(server, subscriber.arrivals, SECONDS)
            rates.append(load.result()["per_second"])
            turns.append(longest_turn(server))
    cuts = statistics.quantiles([delay for _, delay in delays], n=100)
    later = statistics.quantiles([delay for second, delay in delays if second >= START_S], n=100)
    print(
        f"Publish to notification from a cold start, at {min(rates):,} readings a second "
        f"(half load is {half:,}), over {len(delays):,} probes: "
        f"median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms, "
        f"or {later[98]:.1f} ms without each run's first {START_S} s. "
        f"Each run's longest loop turn: {'; '.join(f'{ms} ms ({cause})' for ms, cause in turns)}"
    )


FIGURES = {"notification": notification}
