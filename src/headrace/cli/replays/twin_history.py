"""What a device's twin already holds, as the management API tells it."""

import base64
import http.client
import json
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from headrace.cli.replays.plan import Instances
from headrace.cli.replays.runs import value_key
from headrace.sources.signal_updates import timestamp
from headrace.wires.mqtt.remote import Remote

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ROWS_PER_REQUEST = 50_000
_TIMEOUT_S = 120


class HistoryUnavailable(Exception):
    """The text says why."""


class TwinHistory:
    """Its calls block, and raise `HistoryUnavailable`."""

    def __init__(self, url: str, login: Remote, namespace: str, device: str) -> None:
        """`login` must be connected: its session shows that `url` leads to the same server."""
        if not url:
            raise HistoryUnavailable("the server names no HTTP address")
        self._url = url if "://" in url else f"http://{url}"
        self._namespace = namespace
        self._headers = {}
        if login.password is not None:
            user = (login.username or "").removeprefix(f"{namespace}:")
            self._headers["Authorization"] = (
                "Basic " + base64.b64encode(f"{user}:{login.password}".encode()).decode()
            )
        if not any(row["client"] == login.client_id for row in self._items("sessions", login.client_id)):
            raise HistoryUnavailable(f"{self._url} is another server")
        found = {
            row["id"] for text in {device, quote(device)} for row in self._items("twins/entities", ":" + text)
        }
        self._twins = sorted(each for each in found if unquote(each).endswith(":" + device))

    def instances(self, signal: str, first_us: int, last_us: int) -> Instances:
        """Those of the plain series. If the device has several twins, those of the first that has any."""
        for twin in self._twins:
            found: Instances = {}
            end_us = last_us + 1
            while end_us > first_us:
                window = {"from": timestamp(first_us), "to": timestamp(end_us), "last": _ROWS_PER_REQUEST}
                rows = self._get("twins/history", entity=twin, attribute=signal, **window)
                page: Instances = {}
                for row in rows:
                    if not row.get("datasetId"):
                        time_us = (datetime.fromisoformat(row["time"]) - _EPOCH) // timedelta(microseconds=1)
                        page.setdefault(time_us, []).append(value_key(row["value"]))
                found |= page
                if sum(map(len, page.values())) < _ROWS_PER_REQUEST:
                    break
                end_us = min(min(page) + 1, end_us - 1)  # the page may have ended among those of one time
            if found:
                return found
        return {}

    def _items(self, path: str, search: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        while True:
            page = self._get(path, search=search, limit=1000, offset=len(items))
            items += page["items"]
            if not page["items"] or len(items) >= page["total"]:
                return items

    def _get(self, path: str, **params: object) -> Any:
        try:
            url = urlsplit(self._url)
            kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            connection = kind(url.hostname or "", url.port, timeout=_TIMEOUT_S)
            try:
                query = urlencode({**params, "namespace": self._namespace})
                connection.request(
                    "GET", f"{url.path.rstrip('/')}/api/v1/{path}?{query}", headers=self._headers
                )
                response = connection.getresponse()
                if response.status != 200:
                    raise HistoryUnavailable(f"{self._url} answered {response.status} {response.reason}")
                return json.load(response)
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise HistoryUnavailable(f"{self._url}: {error}") from None
