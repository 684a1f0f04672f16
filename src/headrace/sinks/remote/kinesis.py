"""Kinesis, by PutRecords. What one request fails to put is retried before any later request."""

import functools
import hashlib
import threading
from collections.abc import Iterator
from typing import Any

from headrace.sinks.config import KinesisSink
from headrace.sinks.remote.transport import Failure, Outgoing, require

_REQUEST_RECORDS_MAX = 500
_REQUEST_BYTES_MAX = 5 << 20
_RECORD_BYTES_MAX = 1 << 20
_KEY_CHARS_MAX = 256
_TIMEOUT_S = 5
_THROTTLED = "ProvisionedThroughputExceededException"
_TOO_LARGE = Failure("the record is over the 1 MiB that Kinesis takes", is_final=True)


class KinesisTransport:
    has_headers = False

    def __init__(self, config: KinesisSink) -> None:
        """Raises `ValueError`."""
        require("boto3", "kinesis")
        self._config = config
        self._interrupted = threading.Event()

    def send(self, batch: list[Outgoing]) -> dict[int, Failure]:
        keys = [_partition_key(record.key) for record in batch]
        sizes = [len(record.value) + len(key.encode()) for record, key in zip(batch, keys, strict=True)]
        failures = {index: _TOO_LARGE for index, size in enumerate(sizes) if size > _RECORD_BYTES_MAX}
        setback: Failure | None = None
        for request in self._requests(keys, sizes):
            if setback is None and self._interrupted.is_set():
                setback = Failure("the sink is stopping")
            if setback is None:
                entries = [{"Data": batch[index].value, "PartitionKey": keys[index]} for index in request]
                for index, cause in zip(request, self._put(entries), strict=True):
                    if cause:
                        setback = failures[index] = Failure(cause)
            else:
                failures.update(dict.fromkeys(request, setback))
        return failures

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        if (client := vars(self).pop("_client", None)) is not None:
            client.close()

    def _requests(self, keys: list[str], sizes: list[int]) -> Iterator[list[int]]:
        request: list[int] = []
        request_keys: set[str] = set()
        request_bytes = 0
        for index, (key, size) in enumerate(zip(keys, sizes, strict=True)):
            if size > _RECORD_BYTES_MAX:
                continue
            is_full = len(request) == _REQUEST_RECORDS_MAX or request_bytes + size > _REQUEST_BYTES_MAX
            if is_full or (self._config.strict_order and key in request_keys):
                yield request
                request, request_keys, request_bytes = [], set(), 0
            request.append(index)
            request_keys.add(key)
            request_bytes += size
        if request:
            yield request

    def _put(self, entries: list[dict[str, Any]]) -> list[str]:
        """For each entry, why it failed, or ""."""
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

        try:
            answer = self._client.put_records(StreamName=self._config.stream_name, Records=entries)
        except (ConnectionError, HTTPClientError) as error:
            return [str(error)] * len(entries)
        except (BotoCoreError, ClientError) as error:
            if _THROTTLED not in str(error):
                self.close()  # the SDK reads credentials once, so the next attempt makes a new client
            return [str(error)] * len(entries)
        return [
            f"{result['ErrorCode']}: {result.get('ErrorMessage', '')}" if result.get("ErrorCode") else ""
            for result in answer["Records"]
        ]

    @functools.cached_property
    def _client(self) -> Any:
        """Made in the sink's thread, since the SDK takes a second to load and may look for credentials."""
        import boto3
        from botocore.config import Config

        limits = Config(connect_timeout=_TIMEOUT_S, read_timeout=_TIMEOUT_S, retries={"max_attempts": 0})
        session = boto3.Session(region_name=self._config.region)
        return session.client("kinesis", endpoint_url=self._config.endpoint_url, config=limits)


def _partition_key(key: str) -> str:
    """Kinesis takes 1 to 256 characters."""
    return hashlib.sha256(key.encode()).hexdigest() if len(key) > _KEY_CHARS_MAX else key or "_"
