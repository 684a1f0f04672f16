"""What the parts of a running server share. Each part adds itself as it starts."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.access.audit import AuditLog
from headrace.access.authenticator import Authenticator
from headrace.access.sender import Sender
from headrace.access.service import Access
from headrace.api.management.framework import time_text
from headrace.api.management.nodes import RefusedReload
from headrace.broker.broker import Broker
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.gate import Action
from headrace.core.settings import ConfigError, duration_ms
from headrace.core.stalls import Stalls
from headrace.server.listeners import Listeners
from headrace.server.reloading import preparing_reload
from headrace.sources.service import Sources
from headrace.storage.backend import Backend
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.service import HttpService

if TYPE_CHECKING:
    from headrace.routes.processor import Processor
    from headrace.server.stored_routes import StoredRoutes
    from headrace.server.stored_sources import StoredSources
    from headrace.sinks.service import Sinks
    from headrace.twins.erasure import Eraser
    from headrace.twins.facade import Twins
    from headrace.twins.receivers.service import Receivers
    from headrace.wires.mqtt.bridge.bridge import Bridge
    from headrace.wires.mqtt.service import MqttService

# Checks a new config, raising `ConfigError` with nothing changed, and returns the step that applies it.
Reloader = Callable[[Loaded], Callable[[], Awaitable[None] | None]]


class Parts:
    access: Access
    audit: AuditLog
    logins: Authenticator
    twins: "Twins"
    eraser: "Eraser"
    receivers: "Receivers"
    http: HttpService
    sinks: "Sinks"
    mqtt: "MqttService"
    bridges: "dict[str, Bridge]"
    routes: "Processor"
    stored_routes: "StoredRoutes"
    stored_sources: "StoredSources"

    def __init__(
        self, loaded: Loaded, load: Callable[[], Loaded], store: Backend, listeners: Listeners
    ) -> None:
        self.loaded = loaded
        self.store = store
        self.data_folder = Path(loaded.config.data).resolve()
        self.gate = store.gate
        self.clock = store.gate.clock
        self.listeners = listeners
        self.broker = Broker(store.gate, store.broker_journal(), loaded.config.broker)
        self.sources = Sources(self.broker)
        self.router = HttpRouter()
        self.stalls = Stalls(self.clock, lambda: duration_ms(self.config.limits.link_stall_after))
        self.write_holds: set[str] = set()  # why writes to twins are held back, while publishers are not
        self.ready = False
        self.on_ready: list[Action] = []  # run once every part has started
        self.reloaders: list[Reloader] = []
        self.reload_checks: list[Callable[[Loaded], Awaitable[None]]] = []  # these ask other processes
        # Whether a namespace's sinks, bridges and topology are this process's. Ask only to apply a config.
        self.runs_here: Callable[[str], bool] = lambda _: True
        self.refused_reload: RefusedReload | None = None  # if the latest was refused
        self._load = load
        for listener in loaded.config.listeners().values():
            self.broker.namespace(listener.namespace)

    @property
    def config(self) -> Config:
        return self.loaded.config

    async def reload(self, asked_by: str = "") -> None:
        """Read the config again. Unless every part accepts it, `ConfigError` leaves all as it was.

        `asked_by`, such as `signal`, is for the audit log. A command's reload is recorded by its handler.
        """
        action = "config.refuse"
        try:
            await self._reload()
            action, self.refused_reload = "config.reload", None
        except ConfigError as error:
            self.refused_reload = RefusedReload(time_text(self.clock.now_ms()), str(error))
            raise
        finally:
            if asked_by:
                self.audit.record(Sender("", wire=asked_by), action)

    async def _reload(self) -> None:
        with preparing_reload():
            loaded = self._load()
            try:
                for check in self.reload_checks:
                    await check(loaded)
                steps = [reloader(loaded) for reloader in self.reloaders]
            except ConfigError as error:
                raise loaded.locate(error) from None
        self.loaded = loaded
        for step in steps:
            if (waiting := step()) is not None:
                await waiting
