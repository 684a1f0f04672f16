"""RabbitMQ's definitions file. Members that are not named here say nothing that a conversion needs."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from headrace.config.documents import line_of, parse_document, read_text
from headrace.core.settings import ConfigError


class RabbitUser(Struct):
    name: str
    password_hash: str | None = None
    password: str | None = None
    tags: str | list[str] = ""
    limits: dict[str, Any] | list[Any] = {}


class VhostMetadata(Struct):
    default_queue_type: str | None = None


class Vhost(Struct):
    name: str
    default_queue_type: str | None = None
    metadata: VhostMetadata | list[object] | None = None  # an empty one may be written as a list

    def queue_type(self) -> str | None:
        """Of a queue that is declared without one."""
        stated = self.metadata.default_queue_type if isinstance(self.metadata, VhostMetadata) else None
        return stated or self.default_queue_type


class VhostPermission(Struct):
    user: str
    vhost: str
    configure: str
    write: str
    read: str


class TopicPermission(Struct):
    user: str
    vhost: str
    exchange: str
    write: str
    read: str


class RabbitPolicy(Struct):
    name: str
    pattern: str
    definition: dict[str, Any]
    vhost: str = "/"
    apply_to: str = msgspec.field(name="apply-to", default="all")
    priority: int = 0


class Declaration(Struct):
    """Of a queue or an exchange."""

    name: str
    durable: bool
    vhost: str = "/"
    type: str = ""
    auto_delete: bool = False
    internal: bool = False
    arguments: dict[str, Any] = {}


class RabbitBinding(Struct):
    source: str
    destination: str
    destination_type: str
    routing_key: str
    vhost: str = "/"
    arguments: dict[str, Any] = {}


class RuntimeParameter(Struct):
    name: str
    component: str = "global parameter"


class RabbitDefinitions(Struct, forbid_unknown_fields=True):
    """An unknown list may hold restrictions, as a misspelt `topic_permissions` would, so it is refused."""

    users: list[RabbitUser] = []
    vhosts: list[Vhost] = []
    permissions: list[VhostPermission] = []
    topic_permissions: list[TopicPermission] = []
    policies: list[RabbitPolicy] = []
    queues: list[Declaration] = []
    exchanges: list[Declaration] = []
    bindings: list[RabbitBinding] = []
    parameters: list[RuntimeParameter] = []
    global_parameters: list[RuntimeParameter] = []


class DefinitionsFile:
    def __init__(self, path: Path) -> None:
        """Raises `ConfigError`."""
        self._path = path
        try:
            self._text = read_text(path)
            document = parse_document(self._text, ".json")
        except ConfigError as error:
            raise ConfigError(str(path), str(error)) from None
        if not isinstance(document, dict) or not document.keys() & {"vhosts", "users", "queues"}:
            raise ConfigError(f"{path}:1", "these are not definitions; use `rabbitmqctl export_definitions`")
        lists = {
            key: value
            for key, value in document.items()
            if key in RabbitDefinitions.__struct_fields__ or isinstance(value, list)
        }
        try:
            self.definitions = msgspec.convert(lists, RabbitDefinitions)
        except msgspec.ValidationError as error:
            cause, _, where = str(error).partition(" - at `$.")
            unknown = re.search(r"unknown field `(.*)`", cause)
            raise self.fault(unknown[1] if unknown else where.rstrip("`"), cause) from None

    def fault(self, key: str, cause: str) -> ConfigError:
        return ConfigError(f"{self._path}:{line_of(self._text, key) or 1}: {key}", cause)
