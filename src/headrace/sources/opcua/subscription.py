"""One subscription, which hands each change to its signal and notices when the server drops it."""

import time
from collections.abc import Sequence
from typing import Final

from asyncua import Client, ua

from headrace.sources.driver import DriverOutput, LinkDown
from headrace.sources.opcua.config import OpcUaSource
from headrace.sources.opcua.nodes import NODES_PER_REQUEST
from headrace.sources.opcua.signals import MonitoredSignal

_QUEUE_SIZE: Final = 100  # of each signal's values on the server, for when we are slow to fetch them
_CHANGES_PER_ANSWER_MAX: Final = 10_000
_KEEP_ALIVE_S: Final = 2
_LIFETIME_S: Final = 60


class OpcUaSubscription:
    def __init__(self, client: Client, config: OpcUaSource, output: DriverOutput) -> None:
        self._session = client.uaclient
        self._config = config
        self._output = output
        self._signals: list[MonitoredSignal] = []  # by the handle that the server sends back
        self._id = 0
        self._silence_s_max = 0.0
        self._heard_at: float | None = None  # None while our own back-pressure delays the server
        self._sequence = 0
        self._failure: str | None = None

    async def create(self) -> None:
        every_s = self._config.every_s
        keep_alive = max(round(_KEEP_ALIVE_S / every_s), 1)
        asked = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=every_s * 1000,
            RequestedLifetimeCount=max(round(_LIFETIME_S / every_s), 3 * keep_alive),
            RequestedMaxKeepAliveCount=keep_alive,
            MaxNotificationsPerPublish=_CHANGES_PER_ANSWER_MAX,
            PublishingEnabled=True,
        )
        granted = await self._session.create_subscription(asked, self._published)
        self._id = granted.SubscriptionId
        keep_alive_s = granted.RevisedPublishingInterval * (granted.RevisedMaxKeepAliveCount + 1) / 1000
        self._silence_s_max = 2 * keep_alive_s + self._config.timeout_s
        self._heard_at = time.monotonic()

    async def add(self, signals: Sequence[MonitoredSignal]) -> list[str | None]:
        """Returns, for each, why the server refused it."""
        refusals: list[str | None] = []
        for start in range(0, len(signals), NODES_PER_REQUEST):
            items = [self._item(signal) for signal in signals[start : start + NODES_PER_REQUEST]]
            asked = ua.CreateMonitoredItemsParameters(self._id, ua.TimestampsToReturn.Both, items)
            results = await self._session.create_monitored_items(asked)
            refusals += [None if each.StatusCode.is_good() else each.StatusCode.name for each in results]
        return refusals

    def check(self) -> None:
        """Raises `LinkDown`, so that a new session starts and reads the gap."""
        if self._failure is not None:
            raise LinkDown(self._failure)
        if self._heard_at is not None and time.monotonic() - self._heard_at > self._silence_s_max:
            raise LinkDown("the server has stopped reporting changes")

    def _item(self, signal: MonitoredSignal) -> ua.MonitoredItemCreateRequest:
        self._signals.append(signal)
        return ua.MonitoredItemCreateRequest(
            ua.ReadValueId(signal.variable.node, ua.AttributeIds.Value),
            ua.MonitoringMode.Reporting,
            ua.MonitoringParameters(
                ClientHandle=len(self._signals) - 1,
                SamplingInterval=ua.Double(
                    self._config.every_s * 1000 / 2
                ),  # or a change as slow could be missed
                QueueSize=_QUEUE_SIZE,
                DiscardOldest=True,
            ),
        )

    async def _published(self, result: ua.PublishResult) -> None:
        """The library asks for more only once this returns, so a slow store slows the server's sending."""
        message = result.NotificationMessage
        if message.NotificationData:
            if message.SequenceNumber > self._sequence + 1:
                self._failure = "a report of changes was lost"
            self._sequence = message.SequenceNumber
        for report in message.NotificationData or ():
            if isinstance(report, ua.StatusChangeNotification):
                self._failure = f"the server ended the subscription: {report.Status.name}"
            elif isinstance(report, ua.DataChangeNotification) and self._failure is None:
                for change in report.MonitoredItems:
                    self._signals[change.ClientHandle].take(change.Value)
        self._heard_at = None
        await self._output.send()
        self._heard_at = time.monotonic()
