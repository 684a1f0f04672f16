"""Reply codes, and the error that carries one to the edge."""

from typing import Final

from headrace.broker.errors import AccessRefused, BrokerError, Locked, NotFound

NO_ROUTE: Final = 312
CONNECTION_FORCED: Final = 320
ACCESS_REFUSED: Final = 403
NOT_FOUND: Final = 404
RESOURCE_LOCKED: Final = 405
PRECONDITION_FAILED: Final = 406
FRAME_ERROR: Final = 501
SYNTAX_ERROR: Final = 502
COMMAND_INVALID: Final = 503
CHANNEL_ERROR: Final = 504
UNEXPECTED_FRAME: Final = 505
RESOURCE_ERROR: Final = 506
NOT_ALLOWED: Final = 530
NOT_IMPLEMENTED: Final = 540

NAMES: Final = {
    NO_ROUTE: "NO_ROUTE",
    CONNECTION_FORCED: "CONNECTION_FORCED",
    ACCESS_REFUSED: "ACCESS_REFUSED",
    NOT_FOUND: "NOT_FOUND",
    RESOURCE_LOCKED: "RESOURCE_LOCKED",
    PRECONDITION_FAILED: "PRECONDITION_FAILED",
    FRAME_ERROR: "FRAME_ERROR",
    SYNTAX_ERROR: "SYNTAX_ERROR",
    COMMAND_INVALID: "COMMAND_INVALID",
    CHANNEL_ERROR: "CHANNEL_ERROR",
    UNEXPECTED_FRAME: "UNEXPECTED_FRAME",
    RESOURCE_ERROR: "RESOURCE_ERROR",
    NOT_ALLOWED: "NOT_ALLOWED",
    NOT_IMPLEMENTED: "NOT_IMPLEMENTED",
}


class AmqpViolation(Exception):
    """A mistake that closes the connection. One that closes only its channel is a `BrokerError`."""

    def __init__(self, code: int, cause: str) -> None:
        super().__init__(cause)
        self.code = code


def code_of(error: BrokerError) -> int:
    if isinstance(error, NotFound):
        return NOT_FOUND
    if isinstance(error, AccessRefused):
        return ACCESS_REFUSED
    return RESOURCE_LOCKED if isinstance(error, Locked) else PRECONDITION_FAILED
