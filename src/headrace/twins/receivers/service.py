"""Runs the receivers. Each is a link: its notices leave in order, once committed, and at least once."""

import asyncio
import logging
from collections.abc import Iterator
from typing import Final, NoReturn

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.core.retry import BackOff
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.core.stalls import BusyLink
from headrace.core.waiting import on_disk
from headrace.twins.alarms.life_cycle import AlarmEvent
from headrace.twins.alarms.service import Alarms
from headrace.twins.documents import Document, Documents
from headrace.twins.outbound import Rejected, ServerError, Unreachable
from headrace.twins.receivers.config import ReceiverConfig
from headrace.twins.receivers.notice import AlarmNotice
from headrace.twins.receivers.outbox import DOCUMENT_KIND, ReceiverOutbox
from headrace.twins.receivers.sending import NoticeSender
from headrace.twins.subscriptions.poison import PoisonDetector

_log = logging.getLogger(__name__)

_TICK_MS: Final = 200


class Receiver:
    def __init__(self, outbox: ReceiverOutbox, sender: NoticeSender, gate: Gate) -> None:
        self.outbox = outbox
        self.sent = self.refused = self.failed = 0  # since the start
        self.failure: str | None = None  # of the last attempt
        self.last_success_ms: int | None = None
        self._sender = sender
        self._gate = gate
        self._has_work = asyncio.Event()
        self._poison_detector = PoisonDetector()
        self._suspect_id = ""
        self._probes = 0
        self._is_stopped = False
        self._timer: Timer = gate.clock.call_later(0, self._tick)
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        if self.outbox.waiting:
            self._has_work.set()

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.cancel()
        self._task.cancel()

    def _tick(self) -> None:
        self._gate.soon(self._run_tick)

    def _run_tick(self) -> None:
        if not self._is_stopped:
            has_more = self.outbox.tick()
            self._timer = self._gate.clock.call_later(0 if has_more else _TICK_MS, self._tick)
            self.wake()

    async def _run(self) -> None:
        try:
            await self._keep_sending()
        except Exception as error:
            self._gate.fail(error)

    async def _keep_sending(self) -> NoReturn:
        failures = 0
        while True:
            notice = self.outbox.next_notice()
            if notice is None:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            await on_disk(self._gate)
            if self.outbox.next_notice() != notice:  # it was shelved or erased meanwhile
                continue
            failures = 0 if await self._attempt(notice) else failures + 1
            # The probe is sent at once, so that an outage cannot end between the failure and the probe.
            if self._poison_detector.needs_probe and await self._send_probe():
                failures = 1
            if failures:
                config = self.outbox.config
                back_off = BackOff(duration_ms(config.retry_first), duration_ms(config.retry_longest))
                await asyncio.sleep(back_off.wait_ms(failures) / 1000)

    async def _send_probe(self) -> bool:
        """Returns whether the receiver took it."""
        self._poison_detector.needs_probe = False
        probe = self.outbox.probe(self._probes)
        await on_disk(self._gate)
        if probe is None or probe != self.outbox.probe(self._probes):
            return False
        try:
            await self._sender.send(self.outbox.config, probe)
        except Exception:  # it is judged in its own turn
            self._probes += 1
            return False
        self._poison_detector.probe_succeeded()
        self.sent += self.outbox.finish_probe(probe.id)
        return True

    async def _send(self, notice: AlarmNotice) -> None:
        """Raises `Unreachable`, or `Rejected` if it fails on this notice while it takes others."""
        poison_detector = self._poison_detector
        if notice.id != self._suspect_id:
            poison_detector.clear(was_accepted=False)
            self._suspect_id, self._probes = notice.id, 0
        try:
            await self._sender.send(self.outbox.config, notice)
        except ServerError as error:
            if not poison_detector.failed():
                raise
            poison_detector.clear(was_accepted=False)
            raise Rejected(str(error)) from None
        except Exception:
            poison_detector.clear(was_accepted=False)
            raise
        poison_detector.clear(was_accepted=True)

    async def _attempt(self, notice: AlarmNotice) -> bool:
        """Sends the notice. Returns False if the receiver cannot be reached."""
        config = self.outbox.config
        try:
            await self._send(notice)
        except Unreachable as error:
            if self.failure is None:
                _log.warning("receiver %s cannot be reached, and will be tried again: %s", config.id, error)
            self.failed, self.failure = self.failed + 1, str(error)
            return False
        except Exception as error:  # a fault of our own would come again on each attempt, too
            cause = (
                str(error) if isinstance(error, Rejected) else f"sending it failed: {type(error).__name__}"
            )
            _log.warning("receiver %s has a new dead letter: %s", config.id, cause)
            self.refused, self.failure = self.refused + 1, cause
            self.outbox.finish(notice.id, cause)
        else:
            self.sent, self.failure, self.last_success_ms = self.sent + 1, None, self._gate.clock.now_ms()
            self.outbox.finish(notice.id)
        return True


class Receivers:
    def __init__(
        self,
        configs: list[ReceiverConfig],
        alarms: Alarms,
        documents: Documents,
        sender: NoticeSender,
        gate: Gate,
    ) -> None:
        self.running: dict[str, Receiver] = {}
        self._alarms = alarms
        self._documents = documents
        self._sender = sender
        self._gate = gate
        self._stored: dict[str, dict[str, Document]] = {}
        for _, document_id, document in documents.all(DOCUMENT_KIND):
            receiver_id, _, name = document_id.partition("/")
            self._stored.setdefault(receiver_id, {})[name] = document
        self.configure(configs)
        for receiver_id, names in self._stored.items():
            _warn_of_removal(receiver_id, len(names) - 1)
            for name in names:
                documents.delete(DOCUMENT_KIND, DEFAULT_NAMESPACE, f"{receiver_id}/{name}")
        self._stored = {}
        alarms.listeners.append(self._follow)

    def configure(self, configs: list[ReceiverConfig]) -> None:
        """A receiver that keeps its id keeps what waits for it."""
        earlier, self.running = self.running, {}
        for config in configs:
            receiver = earlier.pop(config.id, None)
            if receiver is None:
                stored = self._stored.pop(config.id, {})
                outbox = ReceiverOutbox(config, self._alarms.standing, stored, self._documents, self._gate)
                receiver = Receiver(outbox, self._sender, self._gate)
            elif receiver.outbox.config != config:
                receiver.outbox.configure(config)
            self.running[config.id] = receiver
        for receiver_id, receiver in earlier.items():
            _warn_of_removal(receiver_id, len(receiver.outbox.waiting) + len(receiver.outbox.dead_letters))
            receiver.stop()
            receiver.outbox.delete()

    def stop(self) -> None:
        """Their outboxes go on taking events, for the next start."""
        for receiver in self.running.values():
            receiver.stop()

    def erase(self, namespace: str, entity_ids: frozenset[str] | None) -> int:
        """As part of the current commit. Returns how many notices held one of these alarms."""
        return sum(receiver.outbox.erase(namespace, entity_ids) for receiver in self.running.values())

    def busy(self) -> Iterator[BusyLink]:
        for receiver_id, receiver in self.running.items():
            if receiver.outbox.waiting:
                yield BusyLink(receiver_id, receiver.sent + receiver.refused, receiver.failure)

    def _follow(self, event: AlarmEvent) -> None:
        for receiver in self.running.values():
            receiver.outbox.follow(event)
            receiver.wake()


def _warn_of_removal(receiver_id: str, unsent: int) -> None:
    if unsent:
        _log.warning(
            "receiver %s is no longer in the config, so its %d unsent notices go", receiver_id, unsent
        )
