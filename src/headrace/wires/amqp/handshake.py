"""What the two sides tell each other before a connection opens."""

from typing import Any, Final

from headrace.access.logins import Credentials
from headrace.wires.amqp.channel_state import Peer
from headrace.wires.amqp.codes import ACCESS_REFUSED, NOT_ALLOWED, AmqpViolation
from headrace.wires.amqp.fields import AmqpFields, long_bytes, table
from headrace.wires.product import PRODUCT, product_version

_CAPABILITIES: Final = (
    "publisher_confirms",
    "basic.nack",
    "exchange_exchange_bindings",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)


def start_arguments(has_certificate: bool) -> bytes:
    properties = {
        "product": PRODUCT,
        "version": product_version(),
        "platform": "Python",
        "capabilities": dict.fromkeys(_CAPABILITIES, True),
    }
    mechanisms = b"PLAIN AMQPLAIN EXTERNAL" if has_certificate else b"PLAIN AMQPLAIN"
    return b"\x00\x09" + table(properties) + long_bytes(mechanisms) + long_bytes(b"en_US")


def read_start_ok(fields: AmqpFields, peer: Peer, certificate_name: str) -> Credentials:
    properties, mechanism, response = fields.table(), fields.name(), fields.long_bytes()
    peer.product = _text(properties, "product")
    peer.name = _text(properties, "connection_name")
    capabilities = properties.get("capabilities")
    if isinstance(capabilities, dict):
        peer.supports_cancel_notify = capabilities.get("consumer_cancel_notify") is True
        peer.supports_blocked = capabilities.get("connection.blocked") is True
    if mechanism == "PLAIN":  # RFC 4616
        parts = response.split(b"\x00", 2)
        if len(parts) != 3:
            raise AmqpViolation(ACCESS_REFUSED, "a PLAIN response is NUL, the user, NUL and the password")
        return Credentials(user=parts[1].decode("utf-8", "replace"), password=parts[2])
    if mechanism == "AMQPLAIN":
        login = AmqpFields(response).entries(1)
        password = login.get("PASSWORD")
        secret = password if isinstance(password, bytes) else _text(login, "PASSWORD").encode()
        return Credentials(user=_text(login, "LOGIN"), password=secret)
    if mechanism == "EXTERNAL" and certificate_name:
        return Credentials(user=certificate_name, certificate_name=certificate_name)
    raise AmqpViolation(ACCESS_REFUSED, f"the login mechanism '{mechanism}' was not offered")


def agree(name: str, asked: int, least: int, most: int) -> int:
    """Checks a value of `connection.tune-ok`. For 0, the server chooses."""
    if asked and not least <= asked <= most:
        raise AmqpViolation(NOT_ALLOWED, f"{name} is {asked}; it must be from {least} to {most}")
    return asked or most


def _text(values: dict[str, Any], name: str) -> str:
    value = values.get(name)
    return value if isinstance(value, str) else ""
