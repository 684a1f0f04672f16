"""Mosquitto's `connection` sections, as bridges."""

import re
from typing import Final

from headrace.config.converting.conversion import Block, Conversion
from headrace.config.converting.mosquitto_files import ConfLine, Section
from headrace.wires.mqtt.config import BridgeConfig, BridgeRule

_TEXTS: Final = {
    "remote_username": "username",
    "username": "username",
    "remote_password": "password",
    "password": "password",
    "remote_clientid": "clientId",
    "clientid": "clientId",
}
_FILES: Final = {"bridge_cafile": "caFile", "bridge_certfile": "certFile", "bridge_keyfile": "keyFile"}
_VERSIONS: Final = {"mqttv311": "3.1.1", "mqttv50": "5.0"}
_ADDRESS: Final = re.compile(r"(.+?)(?::([0-9]{1,5}))?")


def add_bridge(section: Section, conversion: Conversion) -> None:
    start, options = section.start, section.options
    address = options.get("address") or options.get("addresses")
    if address is None or not section.topics:
        raise start.fault("a connection needs an address and a topic")
    if "bridge_psk" in options or "bridge_capath" in options or section.value("start_type") == "manual":
        conversion.note(start.place, "the bridge is left out: it has a PSK or a capath, or starts manually")
        return
    first, *others = address.value.split()
    found = _ADDRESS.fullmatch(first)
    assert found is not None
    if others:
        conversion.note(address.place, "only the first address is used")
    bridges = conversion.document.setdefault("bridges", [])
    name = re.sub(r"[^A-Za-z0-9_-]", "_", start.value)[:56]
    if any(each["name"] == name for each in bridges):
        name += f"-{len(bridges)}"
    bridge: Block = {"name": name, "host": found[1].strip("[]"), "port": int(found[2] or 1883)}
    bridge["version"] = "3.1.1"
    for key, line in options.items():
        if key in _TEXTS:
            bridge[_TEXTS[key]] = line.value
        elif key in _FILES:
            bridge.setdefault("tls", {})[_FILES[key]] = str(line.path())
        elif key == "cleansession":
            bridge["cleanStart"] = line.flag()
        elif key == "keepalive_interval":
            bridge["keepAliveSeconds"] = line.number()
        elif key == "bridge_protocol_version" and line.value in _VERSIONS:
            bridge["version"] = _VERSIONS[line.value]
        elif line is not address:
            conversion.note(line.place, f"{key} has no equal")
    for line in section.topics:
        directions, rule = _rule(line)
        if conversion.fits(line.place, "this topic", rule, BridgeRule):
            for direction in directions:
                bridge.setdefault(direction, []).append(rule)
    if conversion.fits(start.place, "the bridge", bridge, BridgeConfig):
        bridges.append(bridge)


def _rule(line: ConfLine) -> tuple[list[str], Block]:
    words = ["" if each == '""' else each for each in line.value.split()]
    topic, direction, qos, local, remote = (words + ["", "out", "0", "", ""][len(words) :])[:5]
    if len(words) > 5 or direction not in ("in", "out", "both") or qos not in ("0", "1", "2"):
        raise line.fault("expected `topic PATTERN [in|out|both [QOS [LOCAL-PREFIX REMOTE-PREFIX]]]`")
    if not topic and local.rpartition("/")[2] == remote.rpartition("/")[2]:  # the prefixes are whole topics
        topic = local.rpartition("/")[2]
        local, remote = local.removesuffix(topic), remote.removesuffix(topic)
    prefixes = {key: text for key, text in (("localPrefix", local), ("remotePrefix", remote)) if text}
    return ["in", "out"] if direction == "both" else [direction], {
        "topic": topic,
        "qos": int(qos),
        **prefixes,
    }
