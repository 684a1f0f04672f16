"""The server's log on standard error: a line for each record, plain or as JSON."""

import json
import logging
from datetime import UTC, datetime

from headrace.cli.manage.output import printable
from headrace.config.schema import LoggingConfig

_handler = logging.StreamHandler()


class _Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        message = printable(record.message)  # a client's text in it must not pass for a line of its own
        return f"{_time(record)} {record.levelname} {record.name}: {message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        line["message"] = record.getMessage()
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(config: LoggingConfig) -> None:
    logging.basicConfig(handlers=[_handler])  # it leaves handlers that are already set up as they are
    logging.getLogger().setLevel(config.level.upper())
    _handler.setFormatter(_Json() if config.format == "json" else _Plain())


def _time(record: logging.LogRecord) -> str:
    return (
        datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )
