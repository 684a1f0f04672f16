"""The main job in the shapes that ordinary use gives it, each against the plain case of the same run.

A rate is readings for each second of the server's processor time. The same 5,000 series are 1,000 devices
of 5 signals, or a few devices of 2,000. A run counts only if the twins end with the last readings.
"""

import json
import random
import socket
import threading
import time
from dataclasses import dataclass
from urllib.request import Request, urlopen

import servers
from main_job_rows import CONFIG, get
from measuring import Lost, Row
from route_rows import packet, text

READINGS_PER_SECOND = 40_000  # of a run's nominal length
TARGET = 0.67  # a case costs under 1.5 times the plain one
_WINDOW = 2000  # publishes that wait for their acknowledgement
_PUBACK_BYTES = 4
_ALARM = {"q": "s0>79.9"}  # true of one reading in 600


@dataclass(frozen=True)
class Case:
    devices: int = 1000
    signals: int = 5
    subscription: dict | None = None
    polled: bool = False

    def __call__(self, seconds):
        series = self.devices * self.signals
        rounds = max(seconds * READINGS_PER_SECOND // series, 1)
        with servers.headrace(CONFIG) as server, servers.uvicorn() as endpoint:
            with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as link:
                link.sendall(packet(0x10, text("MQTT") + b"\x04\x02\0\0" + text("gateway")))
                link.recv(4, socket.MSG_WAITALL)
                self._publish(link, range(1))  # which makes the twins
                if self.subscription is not None:
                    _subscribe(server, self.subscription, endpoint.ports["http"])
                is_over = threading.Event()
                poller = threading.Thread(target=_poll, args=(server, is_over))
                if self.polled:
                    poller.start()
                before = server.cpu_s()
                last = self._publish(link, range(1, rounds + 1))
                while any(route["queueDepth"] for route in get(server, "/api/v1/routes")["items"]):
                    time.sleep(0.1)
                spent = server.cpu_s() - before
                is_over.set()
            twin = get(server, f"/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:pump-{self.devices - 1}")
            if self.polled:
                poller.join()
        if twin[f"s{self.signals - 1}"]["value"] != last:
            raise Lost("the last reading is not in its twin")
        return rounds * series / spent

    def _publish(self, link, rounds):
        """Returns the last value."""
        chance, unsent, value = random.Random(rounds[0]), [], None
        for second in rounds:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + second))
            for device in range(self.devices):
                for signal in range(self.signals):
                    value = chance.randrange(2000, 8000) / 100
                    unsent.append(_update(len(unsent) + 1, device, signal, value, stamp))
                    if len(unsent) == _WINDOW:
                        _send(link, unsent)
        _send(link, unsent)
        return value


def _update(number, device, signal, value, stamp):
    body = (
        f'{{"header":{{"name":"SouthboundSignalUpdate"}},"identity":{{"device":"pump-{device}"}},"body":'
        f'{{"signal":{{"id":"s{signal}"}},"samples":[{{"value":{value},"quality":"GOOD","sourceTs":"{stamp}"}}]}}}}'
    )
    topic = text(f"ecv1/pump-{device}/opcua/line1/data/s{signal}")
    return packet(0x32, topic + number.to_bytes(2) + body.encode())


def _send(link, packets):
    link.sendall(b"".join(packets))
    wanted = len(packets) * _PUBACK_BYTES
    if wanted and len(link.recv(wanted, socket.MSG_WAITALL)) < wanted:
        raise Lost("the server closed the connection")
    packets.clear()


def _subscribe(server, members, port):
    document = {"type": "Subscription", "entities": [{"type": "Pump"}], **members}
    document["notification"] = document.get("notification", {}) | {
        "endpoint": {"uri": f"http://127.0.0.1:{port}/"}
    }
    url = f"http://127.0.0.1:{server.ports['http']}/ngsi-ld/v1/subscriptions"
    urlopen(Request(url, json.dumps(document).encode(), {"Content-Type": "application/json"})).close()


def _poll(server, is_over):
    """A dashboard: one twin, a list and a chart, twice a second."""
    while not is_over.wait(0.5):
        get(server, "/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:pump-0")
        get(server, "/ngsi-ld/v1/entities?type=Pump&q=s0>70")
        get(server, "/ngsi-ld/v1/temporal/entities/urn:ngsi-ld:Pump:pump-0?attrs=s0&lastN=100")


def row(title, case, target=TARGET):
    return Row(title, {"Headrace": case, "the plain case": Case()}, target)


ROWS = {
    "cliff-subscription": row("Main job, with an alarm on the whole type", Case(subscription=_ALARM)),
    "cliff-watched": row(
        "Main job, with one signal in five sent to a subscriber",
        Case(subscription={"watchedAttributes": ["s0"], "notification": {"attributes": ["s0"]}}),
    ),
    "cliff-everything": row(
        "Main job, with every whole twin sent to a subscriber", Case(subscription={}), None
    ),
    "cliff-wide": row("Main job, devices of 2,000 signals", Case(3, 2000)),
    "cliff-wide-subscription": row("The same, with a subscriber to all", Case(3, 2000, {})),
    "cliff-polling": row("Main job, with a dashboard that polls", Case(polled=True)),
    "million-devices": row("Main job, a million devices of one signal", Case(1_000_000, 1), None),
}
