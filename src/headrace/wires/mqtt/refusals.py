"""Well-formed requests that cannot be granted. Unlike an `MqttViolation`, they need not end a connection."""

from headrace.broker.errors import AccessRefused, BrokerError, LimitReached, Locked
from headrace.wires.mqtt import codes


class Refusal(BrokerError):
    def __init__(self, code: int, cause: str) -> None:
        super().__init__(cause)
        self.code = code


def reason_code(error: BrokerError) -> int:
    if isinstance(error, Refusal):
        return error.code
    if isinstance(error, AccessRefused | Locked):
        return codes.NOT_AUTHORIZED
    return codes.QUOTA_EXCEEDED if isinstance(error, LimitReached) else codes.IMPLEMENTATION_ERROR
