"""One connection in libpq's pipeline mode: statements are queued, and many travel in one round trip.

Nothing here waits unless it is given a deadline. Any error spoils the connection for good.
"""

import select
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Final

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict

from headrace.storage.errors import StoreError
from headrace.storage.postgres.values import encoded

Rows = list[Any]
Answer = Callable[[Rows], None]

_DEFAULTS: Final = {
    "connect_timeout": "10",
    "application_name": "headrace",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
_TEXT: Final = pq.Format.TEXT.value
_BINARY: Final = pq.Format.BINARY.value
_ROWS: Final = pq.ExecStatus.TUPLES_OK.value
_DONE: Final = pq.ExecStatus.COMMAND_OK.value
_SYNC: Final = pq.ExecStatus.PIPELINE_SYNC.value


class PostgresError(StoreError):
    def __init__(self, text: str, sqlstate: str = "") -> None:
        super().__init__(f"PostgreSQL: {' '.join(text.split())}")
        self.sqlstate = sqlstate


def connect(url: str) -> psycopg.Connection[Any]:
    login = url.partition("://")[2].rpartition("@")[0]
    if "@" in login or "/" in login:  # libpq would take part of the password for a host, and show it
        raise StoreError("postgres: in the URL's user and password, write @ as %40 and / as %2F")
    try:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
    except psycopg.Error:  # its text may quote the password
        raise StoreError("postgres: expected a URL such as postgresql://user@host/database") from None
    try:
        return psycopg.connect(autocommit=True, **options)
    except psycopg.Error as error:
        raise PostgresError(str(error)) from None


class PostgresPipeline:
    def __init__(self, url: str) -> None:
        """Connects, and so blocks."""
        self._connection = connect(url)
        self._pq = self._connection.pgconn
        self._pq.nonblocking = 1
        self._pq.enter_pipeline_mode()
        self._loader = Transformer(self._connection)
        self._prepared: dict[str, bytes] = {}
        self._asked: deque[Answer] = deque()
        self._rows: Rows = []
        self.socket = self._pq.socket

    @property
    def has_pending_results(self) -> bool:
        return bool(self._asked)

    def send(self, sql: str, parameters: Sequence[Any] = (), prepare: bool = True) -> None:
        """Queue a statement. Each parameter takes the type that its place in the statement implies."""
        values, formats = _wire_form(parameters)
        try:
            if not prepare:
                self._pq.send_query_params(sql.encode(), values, None, formats, _BINARY)
                return
            name = self._prepared.get(sql)
            if name is None:
                name = self._prepared[sql] = b"s%d" % len(self._prepared)
                self._pq.send_prepare(name, sql.encode())
            self._pq.send_query_prepared(name, values, formats, _BINARY)
        except psycopg.Error as error:
            raise PostgresError(str(error)) from None

    def expect(self, answer: Answer) -> None:
        """`pump` will call `answer` with the last statement's rows, once all that is queued has worked."""
        self._asked.append(answer)
        try:
            self._pq.pipeline_sync()
        except psycopg.Error as error:
            raise PostgresError(str(error)) from None

    def pump(self) -> bool:
        """Send and receive what the socket allows. Returns whether there is more to send."""
        connection = self._pq
        try:
            has_more = bool(connection.flush())
            connection.consume_input()
            while self._asked and not connection.is_busy():
                if (result := connection.get_result()) is not None:
                    self._take(result)
        except psycopg.Error as error:
            raise PostgresError(str(error)) from None
        return has_more

    def fetch(self, sql: str, parameters: Sequence[Any], deadline: float, prepare: bool = True) -> Rows:
        """Blocks until the statement is answered. Raises `TimeoutError`."""
        answers: list[Rows] = []
        self.send(sql, parameters, prepare)
        self.expect(answers.append)
        poll = select.poll()
        while True:
            has_more = self.pump()
            if answers:
                return answers[0]
            poll.register(self.socket, select.POLLIN | (select.POLLOUT if has_more else 0))
            if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                raise TimeoutError

    def close(self) -> None:
        self._connection.close()

    def _take(self, result: pq.abc.PGresult) -> None:
        status = result.status
        if status == _ROWS:
            self._loader.set_pgresult(result, format=pq.Format.BINARY)
            self._rows = self._loader.load_rows(0, result.ntuples, tuple)
            self._loader.set_pgresult(None)
        elif status == _SYNC:
            rows, self._rows = self._rows, []
            self._asked.popleft()(rows)
        elif status != _DONE:
            text = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE) or b""
            raise PostgresError(text.decode(errors="replace"), sqlstate.decode())


def _wire_form(parameters: Sequence[Any]) -> tuple[list[bytes | None], list[int]]:
    values: list[bytes | None] = []
    formats: list[int] = []
    for value in parameters:
        if isinstance(value, str):
            value = encoded(value)
        if value is None or isinstance(value, bytes):
            values.append(value)
            formats.append(_BINARY)
        else:
            values.append(_array(value) if isinstance(value, list) else repr(value).encode())
            formats.append(_TEXT)
    return values, formats


def _array(items: list[Any]) -> bytes:
    texts = [f'"\\\\x{item.hex()}"' if isinstance(item, bytes) else repr(item) for item in items]
    return f"{{{','.join(texts)}}}".encode()
