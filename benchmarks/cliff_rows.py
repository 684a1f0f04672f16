"""The main job in the shapes that ordinary use gives it, each against the plain case of the same run.

A rate is readings for each second of the server's processor time. The same 5,000 series are 1,000 devices
of 5 signals, or a few devices of 2,000. Each series is a recorded column, from a place of its own. A run
counts only if the twins end with the last readings, and no route has refused a message or evicted a key.

`million-devices` is a fleet that reports once a minute. DEVICES in the environment sets its size.
"""

import contextlib
import json
import os
import socket
import threading
import time
from dataclasses import dataclass
from urllib.request import Request, urlopen

import servers
from history_rows import recorded_columns, value_of
from main_job_rows import CONFIG, get
from measuring import Lost, Row
from route_rows import packet, text

READINGS_PER_SECOND = 40_000  # of a run's nominal length
TARGET = 0.67  # a case costs under 1.5 times the plain one
DEVICES = int(os.environ.get("DEVICES", 1_000_000))
_FLEET_MINUTES = 4
_WINDOW = 2000  # publishes that wait for their acknowledgement
_PUBACK_BYTES = 4
_ALARM_SHARE = 600  # the alarm is true of one reading in this many


@dataclass(frozen=True)
class Case:
    devices: int = 1000
    signals: int = 5
    subscription: dict | None = None
    has_alarm: bool = False
    polled: bool = False
    period_s: int = 1

    def __call__(self, seconds):
        series = self.devices * self.signals
        rounds = max(seconds * READINGS_PER_SECOND // series, 1)
        with servers.headrace(CONFIG) as server, servers.uvicorn() as endpoint, gateway(server) as link:
            self.publish(server, link, range(1))  # which makes the twins
            members = {"q": f"s0>{self._high_value(rounds)}"} if self.has_alarm else self.subscription
            if members is not None:
                subscribe(server, members, endpoint.ports["http"])
            is_over = threading.Event()
            poller = threading.Thread(target=_poll, args=(server, is_over))
            if self.polled:
                poller.start()
            before = server.cpu_s()
            try:
                self.publish(server, link, range(1, rounds + 1))
                spent = server.cpu_s() - before
            finally:
                is_over.set()
                if self.polled:
                    poller.join()
            self.check(server, rounds)
        return rounds * series / spent

    def publish(self, server, link, rounds):
        """Returns once the routes have taken it all."""
        unsent = []
        for number in rounds:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + number * self.period_s))
            for device in range(self.devices):
                for signal in range(self.signals):
                    value = self._value(device, signal, number)
                    unsent.append(_update(len(unsent) + 1, device, signal, value, stamp))
                    if len(unsent) == _WINDOW:
                        _send(link, unsent)
        _send(link, unsent)
        while any(route["queueDepth"] for route in _routes(server)):
            time.sleep(0.1)

    def check(self, server, last_round):
        for route in _routes(server):
            evicted = sum(stage["evicted"] for stage in route["stages"])
            if route["deadLetters"] or evicted:
                raise Lost(
                    f"{route['id']} has {route['deadLetters']:,} dead letters and evicted {evicted:,} keys"
                )
        device, signal = self.devices - 1, self.signals - 1
        twin = get(server, f"/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:pump-{device}")
        if twin[f"s{signal}"]["value"] != float(self._value(device, signal, last_round)):
            raise Lost("the last reading is not in its twin")

    def _value(self, device, signal, number):
        """A signal has the same recorded column on every device."""
        return value_of(signal + device * len(recorded_columns()), number)

    def _high_value(self, rounds):
        values = [
            self._value(device, 0, each + 1) for device in range(self.devices) for each in range(rounds)
        ]
        return sorted(map(float, values))[-1 - len(values) // _ALARM_SHARE]


def fleet(_rounds):
    """The first minute makes the twins. Each later one also closes a window of every device."""
    case, figures = Case(DEVICES, 1, period_s=60), []
    with servers.headrace(CONFIG) as server, gateway(server) as link:
        try:
            for minute in range(_FLEET_MINUTES):
                began_s, before_s = time.monotonic(), server.cpu_s()
                case.publish(server, link, [minute])
                took_s, spent_s = time.monotonic() - began_s, server.cpu_s() - before_s
                case.check(server, minute)
                figures.append(
                    f"{DEVICES / took_s:,.0f} a second ({spent_s / DEVICES * 1e6:.0f} µs of processor time "
                    f"each, peak {server.memory_mib('VmHWM'):,.0f} MiB)"
                )
        finally:
            server.process.kill()  # closing every window is no part of the rate
    print(
        f"{DEVICES:,} devices that report once a minute need {DEVICES / 60:,.0f} readings a second. "
        f"The first minute, which makes the twins: {figures[0]}. Later minutes: {'; '.join(figures[1:])}"
    )


@contextlib.contextmanager
def gateway(server):
    with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as link:
        link.sendall(packet(0x10, text("MQTT") + b"\x04\x02\0\0" + text("gateway")))
        link.recv(4, socket.MSG_WAITALL)
        yield link


def _routes(server):
    return get(server, "/api/v1/routes")["items"]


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


def subscribe(server, members, port):
    document = {"type": "Subscription", "entities": [{"type": "Pump"}], **members}
    document["notification"] = document.get("notification", {}) | {
        "endpoint": {"uri": f"http://127.0.0.1:{port}/"}
    }
    request(server, "POST", "/ngsi-ld/v1/subscriptions", document)


def request(server, method, path, document=None):
    url, body = f"http://127.0.0.1:{server.ports['http']}{path}", document and json.dumps(document).encode()
    urlopen(Request(url, body, {"Content-Type": "application/json"}, method=method)).close()


def _poll(server, is_over):
    """A dashboard: one twin, a list and a chart, twice a second."""
    while not is_over.wait(0.5):
        get(server, "/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:pump-0")
        get(server, "/ngsi-ld/v1/entities?type=Pump&q=s0>70")
        get(server, "/ngsi-ld/v1/temporal/entities/urn:ngsi-ld:Pump:pump-0?attrs=s0&lastN=100")


def row(title, case, target=TARGET):
    return Row(title, {"Headrace": case, "the plain case": Case()}, target)


ROWS = {
    "cliff-subscription": row("Main job, with an alarm on the whole type", Case(has_alarm=True)),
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
}
FIGURES = {"million-devices": fleet}
