"""The settings of one consumer, read from the `x-` arguments that all wires share."""

from typing import Any, Final

from headrace.broker.queues.options import arguments_from_text, number_argument, whole_number
from headrace.broker.streams.stream_start import check_start

_NUMBERS: Final = ("x-priority", "x-visibility-timeout", "x-consumer-timeout")


class ConsumerOptions:
    def __init__(self, arguments: dict[str, Any]) -> None:
        """Raises `PreconditionFailed`, so read these before creating the consumer's queue."""
        is_ranked = "x-priority" in arguments
        self.priority = number_argument(arguments, "x-priority", -(1 << 31)) if is_ranked else 0
        self.lease_ms = number_argument(arguments, "x-visibility-timeout", 1)
        self.ack_deadline_ms = number_argument(arguments, "x-consumer-timeout", 1)
        self.start: object = arguments.get("x-stream-offset")
        check_start(self.start)


def consumer_options_from_text(texts: dict[str, str]) -> ConsumerOptions:
    """From STOMP headers or MQTT user properties."""
    arguments: dict[str, Any] = {"x-stream-offset": texts.get("x-stream-offset")}
    for name in _NUMBERS:
        if name in texts:
            number = whole_number(texts[name])
            arguments[name] = texts[name] if number is None else number
    return ConsumerOptions(arguments)


def subscriber_queue_arguments(texts: dict[str, str]) -> dict[str, Any]:
    """A subscription's queue arguments, without the consumer's own, which could clash with the queue's."""
    return {name: value for name, value in arguments_from_text(texts).items() if name not in _NUMBERS}
