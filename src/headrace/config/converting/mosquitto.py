"""mosquitto.conf, with its password and ACL files, as a config."""

import re
from pathlib import Path
from typing import Final

from headrace.config.converting.conversion import Block, Conversion
from headrace.config.converting.mosquitto_acl import Acl, permissions
from headrace.config.converting.mosquitto_bridges import add_bridge
from headrace.config.converting.mosquitto_files import SECURITY, Conf, Section, read_passwords
from headrace.wires.addresses import OFF, address_text
from headrace.wires.listener import NamedListener
from headrace.wires.mqtt.config import MqttConfig

# Options that restrict access. Without them, a listener would be more open than it was.
_GUARDS: Final = ("bind_interface", "crlfile", "mount_point", "psk_hint", "tls_engine")
_CONVERTED: Final = (
    *SECURITY,
    *("port", "bind_address", "protocol", "max_connections", "cafile", "certfile", "keyfile"),
    *("require_certificate", "use_identity_as_username", "per_listener_settings", "clientid_prefixes"),
)
_LIMITS: Final = {
    "max_queued_messages": "queuedMessagesMax",
    "max_inflight_messages": "sendWindow",
    "max_packet_size": "packetBytesMax",
    "max_keepalive": "keepAliveSecondsMax",
}
# These are not needed, since every acknowledged message is on disk.
_NEEDLESS: Final = ("persistence", "persistence_file", "persistence_location", "autosave_interval")
_UNIT_S: Final = {"h": 3600, "d": 86_400, "w": 7 * 86_400, "m": 30 * 86_400, "y": 365 * 86_400}


def convert_mosquitto(path: Path) -> Conversion:
    """Raises `ConfigError`."""
    conf, conversion = Conf(path), Conversion()
    conversion.document |= {wire: {"listen": OFF} for wire in ("mqtt", "amqp", "stomp", "http")}
    is_local_only = not conf.listeners and not conf.default.options.keys() & {"port", "bind_address"}
    has_default = (
        not conf.listeners or "port" in conf.default.options or "bind_address" in conf.default.options
    )
    served: list[Section] = []
    for section in [conf.default] * has_default + conf.listeners:
        if cause := _why_unsupported(section, served):
            conversion.note(section.start.place, f"the listener is left out, since {cause}")
        elif _add_listener(section, is_local_only, conversion):
            served.append(section)
    _add_limits(conf.general, conversion)
    security = served[0] if served and conf.general.is_on("per_listener_settings") else conf.general
    _add_access(conf.general, security, served, is_local_only, conversion)
    for section in conf.bridges:
        add_bridge(section, conversion)
    if conversion.document["http"] == {"listen": OFF}:
        conversion.note("http", "it is off. For the console and the commands, turn it on and add an admin")
    return conversion


def _why_unsupported(section: Section, served: list[Section]) -> str:
    if guard := next((key for key in _GUARDS if key in section.options), None):
        return f"{guard} has no equal"
    if section.is_on("use_subject_as_username"):
        return "use_subject_as_username has no equal"
    if section.start.value.split()[:1] == ["0"]:
        return "it is a Unix socket"
    if section.is_on("require_certificate") and not section.options.keys() >= {"cafile", "certfile"}:
        return "it asks for certificates and has no cafile or no certfile"
    if served and any(section.value(key) != served[0].value(key) for key in SECURITY):
        return "its users or ACL differ from the first listener's, and here all listeners share them"
    return ""


def _names_by_certificate(section: Section) -> bool:
    return section.is_on("require_certificate") and section.is_on("use_identity_as_username")


def _add_listener(section: Section, is_local_only: bool, conversion: Conversion) -> bool:
    start, options = section.start, section.options
    if start.key:
        port_text, host = [*start.value.split(), ""][:2]
        port = start.number(port_text)
    else:
        port, host = options["port"].number() if "port" in options else 1883, section.value("bind_address")
    block: Block = {"listen": address_text(host or ("127.0.0.1" if is_local_only else "0.0.0.0"), port)}
    if options.keys() & {"certfile", "keyfile"}:
        if not options.keys() >= {"certfile", "keyfile"}:
            raise start.fault("TLS needs both certfile and keyfile")
        block["tls"] = {"cert": str(options["certfile"].path()), "key": str(options["keyfile"].path())}
        if section.is_on("require_certificate"):
            block["tls"] |= {"clientCa": str(options["cafile"].path()), "requireClientCert": True}
            block["tls"]["login"] = "certificate" if _names_by_certificate(section) else "password"
    if "max_connections" in options and options["max_connections"].number() > 0:
        block["connectionsMax"] = options["max_connections"].number()
    if section.value("protocol") not in ("", "mqtt", "websockets"):
        raise options["protocol"].fault("protocol is mqtt or websockets")
    if not conversion.fits(start.place, "the listener", block, NamedListener):
        return False
    is_websocket = section.value("protocol") == "websockets"
    if is_websocket:
        text = "its clients must use the path /mqtt, and pages of other sites must be in access.origins"
        conversion.note(start.place, f"this is now an HTTP listener: {text}")
    wire = conversion.document["http" if is_websocket else "mqtt"]
    if wire["listen"] == OFF:
        wire |= block
    else:
        named = wire.setdefault("listeners", {})
        named[f"port-{port}" + (f"-{len(named)}" if f"port-{port}" in named else "")] = block
    for key, line in options.items():
        if key not in _CONVERTED:
            conversion.note(line.place, f"{key} has no equal")
    return True


def _add_limits(general: Section, conversion: Conversion) -> None:
    for key, line in general.options.items():
        limit: Block = {}
        if key in _LIMITS and line.number() > 0:
            limit = {_LIMITS[key]: line.number()}
        elif key == "persistent_client_expiration":
            if not (found := re.fullmatch(r"([0-9]{1,9})([hdwmy])", line.value)):
                raise line.fault(f"{key} is a number and one of h, d, w, m and y")
            limit = {"sessionExpirySecondsMax": int(found[1]) * _UNIT_S[found[2]]}
        elif key == "message_size_limit" and line.number() > 0:
            conversion.document["broker"] = {"messageBytesMax": min(line.number(), 512 << 20)}
        elif key not in _CONVERTED and key not in _NEEDLESS:
            conversion.note(line.place, f"{key} has no equal")
        if limit and conversion.fits(line.place, key, limit, MqttConfig):
            conversion.document["mqtt"] |= limit


def _add_access(
    general: Section, security: Section, served: list[Section], is_local_only: bool, conversion: Conversion
) -> None:
    options = security.options
    acl = Acl(
        options.get("acl_file"), any(each.is_on("use_username_as_clientid") for each in served), conversion
    )
    passwords = read_passwords(options["password_file"]) if "password_file" in options else {}
    by_certificate = [_names_by_certificate(each) for each in served]
    takes_passwords = not all(by_certificate)
    prefix = general.value("clientid_prefixes")
    if re.search(r"[*{]", prefix):
        raise general.options["clientid_prefixes"].fault("a role's clientIds cannot name * or braces")
    clients = {"clientIds": [prefix + "*"]} if prefix else {}
    for_all = conversion.role("everyone", permissions(acl.patterns), **clients)
    for name in dict.fromkeys([*passwords, *acl.by_user]):
        place, password_hash = passwords.get(name) or (options["acl_file"].place, "")
        login: Block = {"passwordHash": password_hash} if password_hash and takes_passwords else {}
        login |= {"certificate": True} if any(by_certificate) else {}
        if login:
            own = conversion.role(name, permissions(acl.by_user.get(name, [])), **clients)
            conversion.add_user(place, {"name": name, **login, "roles": for_all + own})
        else:
            conversion.note(place, f"the user {name!r} has no password, and is left out")
    if any(by_certificate) and for_all:
        conversion.access["certificateRoles"] = for_all
    allows_anonymous = security.is_on("allow_anonymous") if "allow_anonymous" in options else is_local_only
    if allows_anonymous and any(each.is_on("use_username_as_clientid") for each in served):
        conversion.note("access", "anonymous clients are left out, since one listener refused them")
    elif allows_anonymous and takes_passwords:
        nameless = [each for each in acl.patterns if "{user}" not in each.topic]
        roles = conversion.role("anonymous", permissions(acl.anonymous + nameless), **clients)
        conversion.access |= {"allowAnonymous": True, "anonymousRoles": roles}
