"""Starts the server from an edgecommons config, and reloads its log and ports when that changes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from headrace.cli.edgecommons.endpoints import Endpoints
from headrace.cli.edgecommons.launch import ConfigLoader, LoadedEdgecommons
from headrace.cli.edgecommons.logs import Logs
from headrace.cli.process import first_config, run_process, run_server
from headrace.config.documents import read_text
from headrace.config.edgecommons.bridges import LOCAL
from headrace.config.edgecommons.schema import EdgecommonsConfig
from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.server.parts import Parts
from headrace.server.reloading import reload_and_log

log = logging.getLogger(__name__)

_POLL_S = 0.5


def _fixed_settings(original: EdgecommonsConfig) -> dict[str, object]:
    metrics = original.metric_emission
    endpoint = metrics.target_config.port, metrics.target_config.path
    return {
        "messaging": original.messaging,
        "health": original.health,
        "metricEmission": (metrics.target, endpoint),
    }


class AttachedProcessor:
    def __init__(self, loader: ConfigLoader, kubernetes: bool, host: str) -> None:
        self._loader = loader
        self._files = [
            each for each in (loader.source, loader.transport.messaging_file) if isinstance(each, Path)
        ]
        self._kubernetes = kubernetes
        self._logs = Logs(kubernetes)
        self._endpoints = Endpoints(host)
        self._gauges: logging.Handler | None = None
        self._parts: Parts | None = None
        self._fixed: dict[str, object] = {}
        self._texts = self._read_files()

    def run(self) -> None:
        loaded = first_config(self._load)
        if self._loader.transport.is_ipc:
            from headrace.cli.edgecommons.greengrass.server import serve_over_ipc

            run_process(serve_over_ipc(loaded, self._load, self._run_beside_server))
        else:
            run_server(loaded, self._load, self._run_beside_server)

    def _load(self) -> Loaded:
        loaded = self._loader.load()
        if self._parts is None:
            self._fixed = _fixed_settings(loaded.original)
            self._take_ports(loaded)
            self._prepare_logs(loaded)()
        for key, setting in _fixed_settings(loaded.original).items():
            if setting != self._fixed[key]:
                log.warning("%s has changed, which takes effect only after a restart", key)
        return loaded

    def _take_ports(self, loaded: LoadedEdgecommons) -> None:
        health, metrics = loaded.original.health, loaded.original.metric_emission
        if health.enabled or (health.enabled is None and self._kubernetes):
            self._endpoints.add_health(health, self._is_ready)
        if metrics.target == "prometheus" or (metrics.target is None and self._kubernetes):
            from headrace.cli.edgecommons.gauges import Gauges

            self._gauges = gauges = Gauges()
            target = metrics.target_config
            self._endpoints.add("metricEmission.targetConfig.port", target.port, {target.path: gauges.scrape})

    def _prepare_logs(self, loaded: Loaded) -> Callable[[], None]:
        assert isinstance(loaded, LoadedEdgecommons)
        return self._logs.prepare(loaded.original, loaded.config.site(), self._gauges)

    def _prepare_subscriptions(self, parts: Parts, loaded: Loaded) -> Callable[[], None]:
        (bus,) = [bridge for bridge in loaded.config.bridges if bridge.name == LOCAL]
        return lambda: parts.bridges[LOCAL].set_inbound(bus.inbound)

    def _is_ready(self) -> bool:
        return self._parts is not None and self._parts.ready and self._parts.bridges[LOCAL].connected

    async def _run_beside_server(self, parts: Parts) -> None:
        self._parts = parts
        parts.reloaders += [self._prepare_logs, partial(self._prepare_subscriptions, parts)]
        async with self._endpoints.serving(parts.gate), asyncio.TaskGroup() as tasks:
            if not isinstance(source := self._loader.source, Path | str):
                tasks.create_task(source.follow(partial(reload_and_log, partial(parts.reload, "deployment"))))
            while True:
                await self._files_changed()
                await reload_and_log(partial(parts.reload, "file or signal"))

    async def _files_changed(self) -> None:
        """Waits until the files have changed and are stable.

        It compares texts, as a ConfigMap swaps a link.
        """
        texts, earlier = self._texts, None
        while texts == self._texts or texts != earlier:
            await asyncio.sleep(_POLL_S)
            texts, earlier = self._read_files(), texts
        self._texts = texts

    def _read_files(self) -> dict[Path, str]:
        texts = {}
        for path in self._files:
            with contextlib.suppress(ConfigError):  # the reload will say what is wrong with it
                texts[path] = read_text(path)
        return texts
