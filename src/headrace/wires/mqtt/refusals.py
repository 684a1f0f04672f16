"""Well-formed requests that cannot be granted. Unlike an `MqttViolation`, they need not end a connection."""

from headrace.broker.errors import AccessRefused, BrokerError, LimitReached, Locked
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.wires.mqtt import codes


class MqttRefusal(BrokerError):
    def __init__(self, code: int, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class QueueFull(MqttRefusal):
    def __init__(self) -> None:
        cause = "a queue is full, or an earlier sequence of this producer is still refused"
        super().__init__(codes.QUOTA_EXCEEDED, cause)


def count_refusal(namespace: Namespace, message: Message, error: BrokerError) -> int:
    """Counts and traces a refused publish, and returns its reason code."""
    code = reason_code(error)
    if not isinstance(error, QueueFull):  # the broker has counted that
        namespace.runtime.count_drop(
            "mqtt_not_authorized" if code == codes.NOT_AUTHORIZED else "mqtt_bad_publish"
        )
        namespace.runtime.trace_refusal(namespace.name, message, str(error))
    return code


def reason_code(error: BrokerError) -> int:
    if isinstance(error, MqttRefusal):
        return error.code
    if isinstance(error, AccessRefused | Locked):
        return codes.NOT_AUTHORIZED
    return codes.QUOTA_EXCEEDED if isinstance(error, LimitReached) else codes.IMPLEMENTATION_ERROR
