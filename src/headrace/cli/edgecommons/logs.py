"""The edgecommons `logging` block, and the file of its `log` metric target."""

import json
import logging
import logging.handlers
import re
from collections.abc import Callable
from pathlib import Path

from headrace.config.edgecommons.schema import EdgecommonsConfig, idle_settings, is_our_logger, size_bytes
from headrace.config.edgecommons.translation import LOG_LEVELS
from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.edgecommons.site import Site

log = logging.getLogger(__name__)
metric_log = logging.getLogger("headrace.metrics")

_DEFAULT_LAYOUT = "{timestamp} {level} {target}: {message}"
_METRIC_BACKUPS = 5
_LEVEL_NAMES = {logging.WARNING: "WARN", logging.CRITICAL: "FATAL"}


class LogLayout(logging.Formatter):
    """Text with tokens such as `{level}` in it, or `json` for an object on each line."""

    def __init__(self, layout: str, site: Site) -> None:
        super().__init__()
        self._layout = layout
        self._site = site

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "timestamp": rfc3339(int(record.created * 1000)),
            "level": _LEVEL_NAMES.get(record.levelno, record.levelname),
            "message": super().format(record),
        }
        if self._layout.lower() == "json":
            return json.dumps({**fields, "logger": record.name, "thing": self._site.thing_name})
        fields |= {
            "target": record.name,
            "component": self._site.full_name,
            "componentName": self._site.component,
        }
        return re.sub(r"\{(\w+)\}", lambda token: fields.get(token[1], token[0]), self._layout)


class Logs:
    def __init__(self, kubernetes: bool) -> None:
        self._kubernetes = kubernetes
        self._named: list[str] = []

    def prepare(
        self, original: EdgecommonsConfig, site: Site, gauges: logging.Handler | None
    ) -> Callable[[], None]:
        """Raises `ConfigError` with nothing changed, or returns the step that applies the settings."""
        settings, files = original.logging, original.logging.file_logging
        handlers: list[logging.Handler] = [logging.StreamHandler()]
        if files.enabled:
            path = site.expand(files.file_path or "")
            handlers.append(
                _file("logging.fileLogging.filePath", path, files.max_file_size, files.backup_count)
            )
        for handler in handlers:
            handler.setFormatter(
                LogLayout(settings.rust_format or ("json" if self._kubernetes else _DEFAULT_LAYOUT), site)
            )
        metric_handler, metrics = gauges, original.metric_emission.target_config
        if gauges is None and metrics.log_file_name and original.metric_emission.target != "messaging":
            path, key = site.expand(metrics.log_file_name), "metricEmission.targetConfig.logFileName"
            metric_handler = _file(key, path, metrics.max_file_size, _METRIC_BACKUPS)

        def apply() -> None:
            _set_handlers(logging.getLogger(), handlers)
            _set_handlers(metric_log, [metric_handler] if metric_handler else [])
            metric_log.propagate = metric_handler is None
            logging.getLogger().setLevel(LOG_LEVELS[settings.level].upper())
            for name in self._named:
                logging.getLogger(name).setLevel(logging.NOTSET)
            self._named = list(filter(is_our_logger, settings.loggers))
            for name in self._named:
                logging.getLogger(name).setLevel(LOG_LEVELS[settings.loggers[name]].upper())
            for key, reason in idle_settings(original).items():
                log.warning("%s has no effect: %s", key, reason)
            metric_log.setLevel(logging.INFO)

        return apply


def _file(key: str, path: str, size: str, backups: int) -> logging.Handler:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).touch()
    except (OSError, ValueError) as error:
        raise ConfigError(key, f"cannot write to {path}: {error}") from None
    # Without a backup to rename it to, Python would never start the file afresh.
    return logging.handlers.RotatingFileHandler(
        path, "a", size_bytes(size), max(backups, 1), "utf-8", delay=True
    )


def _set_handlers(logger: logging.Logger, handlers: list[logging.Handler]) -> None:
    for handler in logger.handlers:
        if handler not in handlers:
            handler.close()
    logger.handlers = handlers
