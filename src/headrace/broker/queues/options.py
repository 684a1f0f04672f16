"""The settings of a queue or stream, read from the `x-` arguments that all wires share."""

import re
from typing import Any, Final

from headrace.broker.errors import PreconditionFailed

DROP_HEAD: Final = "drop-head"
REJECT: Final = "reject-publish"
REJECT_AND_DEAD_LETTER: Final = "reject-publish-dlx"
DROP_NEW: Final = "drop-new"  # the arriving message is dropped, and its publisher is not told
HOLD: Final = "hold-publishers"  # the arriving message is accepted, and its publisher is paused
REJECTING: Final = (REJECT, REJECT_AND_DEAD_LETTER)

# Clients may not declare names such as `$session/<client id>`, or the server would take the queue for its
# own.
RESERVED_PREFIX: Final = re.compile(r"amq\.|\$[a-z]+/")

UNSET: Final = -1
_NUMBER_MAX: Final = 1 << 53
_AGE: Final = re.compile(r"([0-9]{1,12})([YMDhms])")
_UNIT_SECONDS: Final = {"Y": 365 * 86400, "M": 30 * 86400, "D": 86400, "h": 3600, "m": 60, "s": 1}

NUMBER_ARGUMENTS: Final = frozenset(
    {
        "x-message-ttl",
        "x-expires",
        "x-max-length",
        "x-max-length-bytes",
        "x-max-priority",
        "x-delivery-limit",
        "x-visibility-timeout",
        "x-consumer-timeout",
    }
)
QUEUE_ARGUMENTS: Final = NUMBER_ARGUMENTS | {
    "x-queue-type",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-single-active-consumer",
    "x-max-age",
}


class QueueOptions:
    def __init__(
        self, arguments: dict[str, Any] | None = None, durable: bool = True, auto_delete: bool = False
    ) -> None:
        """Raises `PreconditionFailed` for a bad argument. Unknown arguments are kept, and have no effect."""
        given = arguments or {}
        self.arguments = given  # as declared, even where a policy overrides the members below
        self.policy = ""
        self.durable = durable
        self.auto_delete = auto_delete
        # These three are for the server's own queues, and are not arguments.
        self.system = False  # clients may not use it
        self.store_all = False  # transient messages are stored too
        self.drop_consumed = False  # a stream forgets what all its cursors have passed
        self.is_stream = _choice(given, "x-queue-type", ["classic", "quorum", "stream"]) == "stream"
        self.ttl_ms = number_argument(given, "x-message-ttl", 0)
        self.expires_ms = number_argument(given, "x-expires", 1)
        self.length_max = number_argument(given, "x-max-length", 0)
        self.bytes_max = number_argument(given, "x-max-length-bytes", 0)
        self.priority_max = max(number_argument(given, "x-max-priority", 0, 255), 0)
        self.delivery_limit = number_argument(given, "x-delivery-limit", UNSET)
        self.lease_ms = number_argument(given, "x-visibility-timeout", 1)
        self.ack_deadline_ms = number_argument(given, "x-consumer-timeout", 1)
        overflows = [DROP_HEAD, REJECT, REJECT_AND_DEAD_LETTER, DROP_NEW, HOLD]
        self.overflow = _choice(given, "x-overflow", overflows)
        self.dead_letter_exchange = _text(given, "x-dead-letter-exchange")
        self.dead_letter_key = _text(given, "x-dead-letter-routing-key")
        self.single_active = given.get("x-single-active-consumer", False) is True
        age = _text(given, "x-max-age")
        self.age_max_ms = UNSET if age is None else age_ms("x-max-age", age)
        strategy = _choice(given, "x-dead-letter-strategy", ["at-least-once", "at-most-once"])
        self.dead_letters_pass_limits = strategy == "at-least-once"
        if not isinstance(given.get("x-single-active-consumer", False), bool):
            raise _invalid("x-single-active-consumer", "true or false", given["x-single-active-consumer"])
        if self.dead_letter_key is not None and self.dead_letter_exchange is None:
            raise PreconditionFailed("invalid arg 'x-dead-letter-routing-key': no x-dead-letter-exchange")
        if self.is_stream and (auto_delete or not durable):
            raise PreconditionFailed("a stream must be durable, and cannot be auto-delete")

    def difference(self, other: "QueueOptions") -> str:
        """The first setting in which a redeclaration, `other`, differs; empty if there is none."""
        pairs: list[tuple[str, object, object]] = [
            ("durable", other.durable, self.durable),
            ("auto_delete", other.auto_delete, self.auto_delete),
            ("x-queue-type", other._type(), self._type()),
        ]
        for name in sorted(QUEUE_ARGUMENTS - {"x-queue-type"}):
            pairs.append((name, other.arguments.get(name), self.arguments.get(name)))
        for name, received, current in pairs:
            if received != current:
                return f"'{name}': received {_shown(received)} but current is {_shown(current)}"
        return ""

    def as_row(self) -> list[Any]:
        own = [self.system, self.store_all, self.drop_consumed]
        return [self.arguments, self.durable, self.auto_delete, *own]

    def _type(self) -> str:
        return "stream" if self.is_stream else "queue"


def options_from_row(row: list[Any]) -> QueueOptions:
    options = QueueOptions(row[0], row[1], row[2])
    options.system, options.store_all, options.drop_consumed = row[3], row[4], row[5]
    return options


def arguments_from_text(headers: dict[str, str]) -> dict[str, Any]:
    """The queue arguments among STOMP headers or MQTT user properties, with their proper types."""
    arguments: dict[str, Any] = {}
    for name, text in headers.items():
        if name in NUMBER_ARGUMENTS:
            number = whole_number(text)
            arguments[name] = text if number is None else number
        elif name == "x-single-active-consumer":
            arguments[name] = {"true": True, "false": False}.get(text, text)
        elif name in QUEUE_ARGUMENTS:
            arguments[name] = text
    return arguments


def whole_number(value: object) -> int | None:
    """An integer of up to 64 bits, whether it came as a number or as text."""
    if isinstance(value, str):
        digits = value.removeprefix("-")
        if not (0 < len(digits) <= 20 and digits.isascii() and digits.isdigit()):
            return None
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or not -(1 << 63) <= value < 1 << 64:
        return None
    return value


def number_argument(arguments: dict[str, Any], name: str, least: int, most: int = 0) -> int:
    if name not in arguments:
        return UNSET
    value = arguments[name]
    if isinstance(value, bool) or not isinstance(value, int) or value < least or (most and value > most):
        raise _invalid(name, f"an integer from {least}" + (f" to {most}" if most else ""), value)
    return min(value, _NUMBER_MAX)


def age_ms(name: str, text: str) -> int:
    match = _AGE.fullmatch(text)
    if match is None:
        raise _invalid(name, "a number and one of the units Y M D h m s", text)
    return min(int(match[1]) * _UNIT_SECONDS[match[2]] * 1000, _NUMBER_MAX)


def _text(arguments: dict[str, Any], name: str) -> str | None:
    value = arguments.get(name)
    if value is not None and not isinstance(value, str):
        raise _invalid(name, "text", value)
    return value


def _choice(arguments: dict[str, Any], name: str, choices: list[str]) -> str:
    value = _text(arguments, name)
    if value is not None and value not in choices:
        raise _invalid(name, "one of " + ", ".join(choices), value)
    return value or choices[0]


def _invalid(name: str, expected: str, value: object) -> PreconditionFailed:
    return PreconditionFailed(f"invalid arg '{name}': expected {expected}, got {_shown(value)}")


def _shown(value: object) -> str:
    return "none" if value is None else repr(value)[:60]
