"""RabbitMQ's definitions, as a config."""

import re
from pathlib import Path
from typing import Final

from headrace.access.hashing import RABBITMQ_PREFIX, is_password_hash
from headrace.broker.routing.exchange import BUILT_IN_EXCHANGES
from headrace.broker.topology_config import (
    ALTERNATE,
    POLICY_ARGUMENTS,
    BindingConfig,
    ExchangeConfig,
    PolicyConfig,
    QueueConfig,
)
from headrace.config.converting.conversion import Block, Conversion
from headrace.config.converting.rabbitmq_definitions import DefinitionsFile, TopicPermission
from headrace.config.converting.rabbitmq_permissions import vhost_permissions
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.wires.addresses import OFF

_APPLY_TO: Final = {
    "all": [],
    "queues": ["classic", "quorum", "stream"],
    "classic_queues": ["classic"],
    "quorum_queues": ["quorum"],
    "streams": ["stream"],
    "exchanges": ["exchange"],
}


def convert_rabbitmq(path: Path) -> Conversion:
    """Raises `ConfigError`."""
    return _Converter(DefinitionsFile(path)).conversion


class _Converter:
    def __init__(self, file: DefinitionsFile) -> None:
        self.conversion = conversion = Conversion()
        self._file = file
        self._given = given = file.definitions
        self._broker: Block = {}
        self._declared: set[tuple[str, str, str]] = set()  # kind, vhost and name
        conversion.document = {"amqp": "127.0.0.1:5672", "mqtt": OFF, "stomp": OFF, "http": OFF}
        conversion.document["broker"] = self._broker
        conversion.note("amqp", "definitions name no listeners. Set its address and TLS from rabbitmq.conf")
        conversion.note("mqtt, stomp, http", "they are off. Once on, each serves all users, by their topics")
        self._namespaces = {"/": DEFAULT_NAMESPACE}
        for index, vhost in enumerate(given.vhosts):
            if vhost.name in (DEFAULT_NAMESPACE, "") or re.search(r"[*{]", vhost.name):
                conversion.note(f"vhosts[{index}]", f"{vhost.name!r} is left out: no namespace has that name")
            elif vhost.name != "/":
                self._namespaces[vhost.name] = vhost.name
                self._broker.setdefault("namespaces", []).append(vhost.name)
            if (kind := vhost.queue_type()) in ("quorum", "stream"):
                text = f"a new queue with no x-queue-type is classic, not {kind}, also to a policy's applyTo"
                conversion.note(f"vhosts[{index}]", f"default_queue_type has no equal: {text}")
        self._add_users()
        self._add_declarations()
        self._add_bindings()
        self._add_policies()
        for each in given.parameters + given.global_parameters:
            if each.name not in ("internal_cluster_id", "cluster_name"):
                conversion.note("parameters", f"the {each.component} {each.name!r} has no equal")

    def _add_users(self) -> None:
        given, conversion = self._given, self.conversion
        on_topics: dict[tuple[str, str], list[TopicPermission]] = {}
        users, vhosts = {each.name for each in given.users}, {"/", *(each.name for each in given.vhosts)}
        for index, limit in enumerate(given.topic_permissions):
            # Topic permissions only restrict, so skipping one would leave its user with more rights.
            place, earlier = (
                f"topic_permissions[{index}]",
                on_topics.setdefault((limit.user, limit.vhost), []),
            )
            if limit.user not in users or limit.vhost not in vhosts:
                raise self._file.fault(place, f"no user {limit.user!r} or no vhost {limit.vhost!r} is listed")
            if any(other.exchange == limit.exchange for other in earlier):
                raise self._file.fault(place, "an earlier one has the same user, vhost and exchange")
            earlier.append(limit)
        by_user: dict[str, dict[str, list[Block]]] = {}
        for index, each in enumerate(given.permissions):
            if each.vhost in self._namespaces:
                limits = on_topics.get((each.user, each.vhost), [])
                made = vhost_permissions(f"permissions[{index}]", each, limits, conversion)
                where = {"namespaces": [self._namespaces[each.vhost]]}
                by_user.setdefault(each.user, {})[each.vhost] = [block | where for block in made]
        seen: set[str] = set()
        for index, user in enumerate(given.users):
            place = f"users[{index}]"
            login = {"passwordHash": RABBITMQ_PREFIX + user.password_hash} if user.password_hash else {}
            if login and not is_password_hash(login["passwordHash"]):
                raise self._file.fault(f"{place}.password_hash", "it is no salted MD5, SHA-256 or SHA-512")
            if user.name in seen:
                raise self._file.fault(place, f"{user.name!r} is listed twice")
            seen.add(user.name)
            if user.name == "guest":
                conversion.note(place, "'guest' is left out, since no user can be kept to loopback")
            elif not (login or user.password):
                conversion.note(place, f"{user.name!r} has no password, and is left out")
            else:
                if user.tags or user.limits:
                    conversion.note(place, f"the tags and limits of {user.name!r} have no equal")
                permissions = [block for made in by_user.get(user.name, {}).values() for block in made]
                roles = conversion.role(user.name, permissions)
                secret: Block = login or {"password": user.password}
                conversion.add_user(place, {"name": user.name, **secret, "roles": roles})

    def _add_declarations(self) -> None:
        for kind, listed in (("queue", self._given.queues), ("exchange", self._given.exchanges)):
            for index, each in enumerate(listed):
                place, what = f"{kind}s[{index}]", f"the {kind} {each.name!r}"
                if kind == "exchange" and each.name in BUILT_IN_EXCHANGES:
                    continue
                if (kind, each.vhost, each.name) in self._declared:
                    raise self._file.fault(place, f"{what} is listed twice")
                if not each.durable or each.name.startswith("mqtt-subscription-"):
                    self.conversion.note(place, f"{what} is left out: it is transient, or an MQTT session's")
                    continue
                block: Block = {"name": each.name, "autoDelete": each.auto_delete}
                block["arguments"] = dict(each.arguments)
                if kind == "exchange":
                    block |= {"type": each.type, "internal": each.internal}
                elif each.type not in ("", "classic"):
                    block["arguments"].setdefault("x-queue-type", each.type)
                if self._add(
                    place, what, each.vhost, block, QueueConfig if kind == "queue" else ExchangeConfig
                ):
                    self._declared.add((kind, each.vhost, each.name))

    def _add_bindings(self) -> None:
        for index, each in enumerate(self._given.bindings):
            place, what = f"bindings[{index}]", f"the binding of {each.destination!r} to {each.source!r}"
            ends = [("exchange", each.source), (each.destination_type, each.destination)]
            if not all(
                (kind, each.vhost, name) in self._declared
                or (kind == "exchange" and name in BUILT_IN_EXCHANGES)
                for kind, name in ends
            ):
                self.conversion.note(place, f"{what} is left out, like one of its ends")
                continue
            end = "queue" if each.destination_type == "queue" else "toExchange"
            block = {"exchange": each.source, end: each.destination, "key": each.routing_key}
            self._add(place, what, each.vhost, {**block, "arguments": each.arguments}, BindingConfig)

    def _add_policies(self) -> None:
        for index, each in enumerate(self._given.policies):
            place, what = f"policies[{index}]", f"the policy {each.name!r}"
            if each.apply_to not in _APPLY_TO:
                raise self._file.fault(f"{place}.apply-to", f"expected one of {', '.join(_APPLY_TO)}")
            if "[:" in each.pattern:
                self.conversion.note(place, f"{what} is left out: its pattern has a POSIX class")
                continue
            arguments: Block = {}
            for key, value in each.definition.items():
                if (name := key if key == ALTERNATE else f"x-{key}") in POLICY_ARGUMENTS:
                    arguments[name] = value
                else:
                    self.conversion.note(place, f"{key!r} of {what} has no equal")
            block: Block = {"name": each.name, "pattern": each.pattern, "priority": each.priority}
            block |= {"applyTo": _APPLY_TO[each.apply_to], "arguments": arguments}
            self._add(place, what, each.vhost, block, PolicyConfig)

    def _add(self, place: str, what: str, vhost: str, block: Block, kind: type) -> bool:
        if vhost not in self._namespaces:
            self.conversion.note(place, f"{what} is left out, like its vhost")
            return False
        # The config would read a table such as {fromFile: …}, which any client can declare, as a secret.
        if any(isinstance(each, dict | list) for each in block["arguments"].values()):
            self.conversion.note(place, f"{what} is left out: an argument of it is a table or a list")
            return False
        block = {key: value for key, value in block.items() if value or key == "pattern"}
        block |= {} if vhost == "/" else {"namespace": vhost}
        if block.get("arguments", {}).keys() & {"fromEnv", "fromFile"}:
            self.conversion.note(place, f"{what} is left out: its arguments would be read as a secret")
            return False
        if not self.conversion.fits(place, what, block, kind):
            return False
        self._broker.setdefault(place.partition("[")[0], []).append(block)
        return True
