"""Kafka, through librdkafka's idempotent producer, which keeps each partition's order across retries."""

import contextlib
import functools
import logging
import threading
import time
from typing import Any

from headrace.sinks.config import KafkaSink
from headrace.sinks.remote.transport import Failure, Outgoing, require

log = logging.getLogger(__name__)

_POLL_S = 0.1
_FAULTS_OF_A_RECORD = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD"}
_RECORD_AGE_MS_MAX = 3_600_000
_UNANSWERED = Failure("Kafka has not answered")


class KafkaTransport:
    has_headers = True

    def __init__(self, config: KafkaSink, compression: str) -> None:
        """Raises `ValueError`."""
        require("confluent_kafka", "kafka")
        import confluent_kafka

        self._library = confluent_kafka
        self._topic = config.topic
        self._interrupted = threading.Event()
        self._connection_fault = ""
        self._is_broken = False
        acks = config.properties.get("acks", config.properties.get("request.required.acks", "all"))
        self._settings: dict[str, Any] = {
            "client.id": "headrace",
            "enable.idempotence": acks in ("all", "-1"),
            "message.timeout.ms": 30_000,
            "compression.type": compression,
            **config.properties,
            "delivery.report.only.error": False,  # success is known only by its report
            "logger": log,
        }
        try:
            confluent_kafka.Producer(self._settings)  # with no servers named, this only checks the settings
        except confluent_kafka.KafkaException as error:
            raise ValueError(f"properties: {error.args[0].str()}") from None
        self._settings |= {"bootstrap.servers": config.bootstrap_servers, "error_cb": self._note_fault}
        self._producer: Any = None

    def send(self, batch: list[Outgoing]) -> dict[int, Failure]:
        if self._producer is None or self._is_broken:
            self._is_broken = False
            self.close()
            self._producer = self._library.Producer(self._settings)
        failures = self._produce(batch)
        # A broker refuses a whole batch for one bad record. Sent singly, the good ones get through.
        suspects = [index for index, failure in failures.items() if failure.is_final]
        if len(suspects) > 1:
            is_failing = False
            for index in suspects:
                failure = _UNANSWERED if is_failing else self._produce([batch[index]]).get(0)
                if failure is None:
                    del failures[index]
                else:
                    failures[index], is_failing = failure, not failure.is_final
        return failures

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with contextlib.suppress(self._library.KafkaException):
                producer.purge()
                producer.flush(0)

    def _produce(self, batch: list[Outgoing]) -> dict[int, Failure]:
        failures = dict.fromkeys(range(len(batch)), _UNANSWERED)

        def report(index: int, error: Any, _message: object = None) -> None:
            if error is None:
                del failures[index]
            elif error.name() in _FAULTS_OF_A_RECORD:
                failures[index] = Failure(error.str(), is_final=True)
            else:
                failures[index] = Failure(f"{error.str()} {self._connection_fault}".strip())

        now_ms = time.time_ns() // 1_000_000
        for index, record in enumerate(batch):
            try:
                self._producer.produce(
                    self._topic,
                    record.value,
                    record.key or None,
                    on_delivery=functools.partial(report, index),
                    timestamp=_record_time(record.time_ms, now_ms),
                    headers=list(record.headers.items()),
                )
            except BufferError:  # the rest waits for the next attempt, in order
                break
            except self._library.KafkaException as error:
                report(index, error.args[0])
                if not failures[index].is_final:
                    break
        try:
            while self._producer.flush(_POLL_S) and not self._interrupted.is_set():
                pass
        except self._library.KafkaException as error:  # only a fatal one is raised
            self._note_fault(error.args[0])
        if not failures:
            self._connection_fault = ""
        return dict(failures)

    def _note_fault(self, error: Any) -> None:
        self._is_broken |= error.fatal()
        self._connection_fault = f"({error.str()})"


def _record_time(time_ms: int, now_ms: int) -> int:
    """Kafka refuses a time in the future, and counts a record's retention from its time."""
    return time_ms if now_ms - _RECORD_AGE_MS_MAX <= time_ms <= now_ms else now_ms
