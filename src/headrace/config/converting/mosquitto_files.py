"""Reads mosquitto.conf and the files that it names. Whatever is damaged is refused with its line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

from headrace.access.hashing import is_password_hash
from headrace.config.documents import read_text
from headrace.core.settings import ConfigError

SECURITY: Final = ("allow_anonymous", "password_file", "acl_file")
_OF_A_LISTENER: Final = """bind_interface cafile capath certfile ciphers ciphers_tls1.3 crlfile dhparamfile
    http_dir keyfile max_connections max_qos max_topic_alias mount_point protocol psk_hint require_certificate
    socket_domain tls_engine tls_engine_kpass_sha1 tls_keyform tls_version use_identity_as_username
    use_subject_as_username use_username_as_clientid"""
_OF_A_BRIDGE: Final = """address addresses bridge_alpn bridge_attempt_unsubscribe bridge_bind_address
    bridge_cafile bridge_capath bridge_certfile bridge_identity bridge_insecure bridge_keyfile
    bridge_max_packet_size bridge_outgoing_retain bridge_protocol_version bridge_psk bridge_require_ocsp
    bridge_tls_version cleansession clientid idle_timeout keepalive_interval local_cleansession local_clientid
    local_password local_username notification_topic notifications notifications_local_only password
    remote_clientid remote_password remote_username restart_timeout round_robin start_type threshold topic
    try_private username"""
_GENERAL: Final = """allow_duplicate_messages allow_zero_length_clientid auth_plugin_deny_special_chars
    auto_id_prefix autosave_interval autosave_on_changes check_retain_source clientid_prefixes
    connection_messages log_dest log_facility log_timestamp log_timestamp_format log_type max_inflight_bytes
    max_inflight_messages max_keepalive max_packet_size max_queued_bytes max_queued_messages memory_limit
    message_size_limit per_listener_settings persistence persistence_file persistence_location
    persistent_client_expiration pid_file psk_file queue_qos0_messages retain_available set_tcp_nodelay
    sys_interval upgrade_outgoing_qos user websockets_headers_size websockets_log_level"""


class ConfLine(NamedTuple):
    place: str  # `file:line`
    key: str
    value: str
    folder: Path

    def fault(self, cause: str) -> ConfigError:
        return ConfigError(self.place, cause)

    def flag(self) -> bool:
        if self.value not in ("true", "false"):
            raise self.fault(f"{self.key} is true or false")
        return self.value == "true"

    def number(self, text: str | None = None) -> int:
        text = self.value if text is None else text
        digits = text.removeprefix("-")
        if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
            raise self.fault(f"{self.key} needs a whole number")
        return int(text)

    def path(self) -> Path:
        return self.folder / self.value


@dataclass
class Section:
    """The general options, a listener's or a bridge's."""

    start: ConfLine
    options: dict[str, ConfLine] = field(default_factory=dict)
    topics: list[ConfLine] = field(default_factory=list)

    def is_on(self, key: str) -> bool:
        return key in self.options and self.options[key].flag()

    def value(self, key: str) -> str:
        return self.options[key].value if key in self.options else ""


class Conf:
    def __init__(self, path: Path) -> None:
        self.general = Section(ConfLine(str(path), "", "", path.parent))
        self.listeners: list[Section] = []
        self.bridges: list[Section] = []
        # Options before the first `listener` are those of the one that `port` and `bind_address` describe.
        self.default = Section(self.general.start)
        folder = path.absolute().parent
        lines = list(lines_of(path, folder))
        if not lines:  # Mosquitto would let anyone on loopback in, but this is more likely a failed copy
            raise ConfigError(f"{path}:1", "the file sets no option, so there is nothing to convert")
        for line in lines:
            if line.key != "include_dir":
                self._take(line)
            elif not line.path().is_dir():
                raise line.fault(f"{line.path()} is no folder")
            else:
                for file in sorted(line.path().glob("*.conf"), key=lambda each: (each.name.lower(), each)):
                    for included in lines_of(file, folder, line):
                        self._take(included)

    def _take(self, line: ConfLine) -> None:
        key, listener = line.key, (self.listeners or [self.default])[-1]
        if key in ("plugin", "auth_plugin", "global_plugin"):
            raise line.fault("a plugin decides who may do what, and its rules cannot be read")
        if key in ("listener", "connection"):
            (self.listeners if key == "listener" else self.bridges).append(Section(line))
        elif key in ("port", "bind_address"):
            self.default.options[key] = line
        elif key in SECURITY:
            (listener if self.general.is_on("per_listener_settings") else self.general).options[key] = line
        elif key in _OF_A_LISTENER.split():
            listener.options[key] = line
        elif key in _GENERAL.split():
            self.general.options[key] = line
        elif key not in _OF_A_BRIDGE.split():
            raise line.fault(f"{key[:40]!r} is no option of Mosquitto 2.0")
        elif not self.bridges:
            raise line.fault(f"{key} belongs after a `connection` line")
        elif key == "topic":
            self.bridges[-1].topics.append(line)
        else:
            self.bridges[-1].options[key] = line
        if not line.value:
            raise line.fault(f"{key} needs a value")


def lines_of(path: Path, folder: Path, named_by: ConfLine | None = None) -> Iterator[ConfLine]:
    for place, text in _numbered(path, named_by):
        key, *rest = text.split(None, 1)
        yield ConfLine(place, key, "".join(rest), folder)


def read_passwords(named_by: ConfLine) -> dict[str, tuple[str, str]]:
    """Each user's place and hash."""
    users: dict[str, tuple[str, str]] = {}
    for place, text in _numbered(named_by.path(), named_by):
        name, _, password_hash = (each.strip() for each in text.partition(":"))
        if not name or not is_password_hash(password_hash):
            raise ConfigError(place, "expected a name, a colon and a hash, as mosquitto_passwd writes them")
        if name in users:
            raise ConfigError(place, f"{name!r} is also at {users[name][0]}")
        users[name] = (place, password_hash)
    return users


def _numbered(path: Path, named_by: ConfLine | None) -> Iterator[tuple[str, str]]:
    try:
        whole = read_text(path)
    except ConfigError as error:
        raise ConfigError(f"{named_by.place}: {path}" if named_by else str(path), str(error)) from None
    for number, text in enumerate(whole.split("\n"), 1):
        text = text.strip(" \t\r")
        if text and not text.startswith("#"):
            if not text.replace("\t", " ").isprintable():
                raise ConfigError(f"{path}:{number}", "the line holds a character that cannot be printed")
            yield f"{path}:{number}", text
