"""Publishes the changes of alarms, in the alarm's namespace and in the commit that holds the change."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.broker.errors import BrokerError
from headrace.broker.publishing import REFUSED
from headrace.routes.alarms.events import event_message
from headrace.routes.outlets import Outlets
from headrace.server.parts import Parts
from headrace.twins.alarms.life_cycle import AlarmEvent


@asynccontextmanager
async def announcing(parts: Parts, outlets: Outlets) -> AsyncIterator[None]:
    config, site = parts.config, parts.config.site()

    def announce(event: AlarmEvent) -> None:
        nonlocal config, site
        if config is not parts.config:
            config, site = parts.config, parts.config.site()
        message = event_message(
            event, site, config.processor.alarm_events == "protobuf", parts.clock.now_ms()
        )
        try:
            is_refused = outlets.publish(parts.broker.namespace(event.alarm.namespace), message) == REFUSED
        except BrokerError:
            is_refused = True
        if is_refused:
            parts.broker.runtime.count_drop("refused")

    parts.twins.alarms.listeners.append(announce)
    parts.twins.alarms.start()
    try:
        yield
    finally:
        parts.twins.alarms.stop()
