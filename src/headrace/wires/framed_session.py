"""What AMQP and STOMP sessions do alike: log in, read in batches, obey back-pressure, and end."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from headrace.access.logins import Credentials, Logins, Verdict
from headrace.access.principal import Principal
from headrace.broker.broker import Broker
from headrace.broker.namespace import Namespace
from headrace.core.clock import Timer
from headrace.wires.client import BrokerClient
from headrace.wires.heartbeat import HeartbeatMonitor
from headrace.wires.link import Link
from headrace.wires.receive_buffer import ReceiveBuffer

# How long a peer has to read our closing frames.
_CLOSE_TIMEOUT_MS: Final = 30_000


class FramedSession:
    def __init__(self, link: Link, broker: Broker, logins: Logins, connect_timeout_s: int) -> None:
        self.link = link
        self.broker = broker
        self.buffer = ReceiveBuffer()
        self.client: BrokerClient | None = None
        self.ended = False
        self.holds = 0  # while there are any, no frame is read
        self._logins = logins
        self._clock = broker.runtime.clock
        self._flow = broker.runtime.flow
        self.heartbeat = HeartbeatMonitor(self._clock, link, self._fell_silent)
        self._deadline: Timer = self._clock.call_later(connect_timeout_s * 1000, self._took_too_long)

    def read_frames(self) -> None:
        """Handles all complete frames in `buffer`, stopping early if there are `holds`."""
        raise NotImplementedError

    def release_consumers(self) -> None:
        """Cancel every consumer and requeue what it holds."""
        raise NotImplementedError

    def stop(self, reason: str) -> None:
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        raise NotImplementedError

    def announce_blocked(self, reason: str) -> None:
        """Tells the client, if the protocol can, that an alarm blocks it. An empty reason unblocks it."""

    def receive(self, data: bytes) -> None:
        if not self.link.closing:
            self.heartbeat.silent_checks = 0
            self.buffer.feed(data)
            self._read()

    def drained(self) -> None:
        client = self.client
        if client is not None:
            if client.swamped:
                self._proceed()
            client.drained()

    def closed(self) -> None:
        self.end()
        self._deadline.cancel()

    def log_in(self, wire: str, credentials: Credentials, done: Callable[[Verdict], None]) -> None:
        """Checks the login. Later frames are not read until that is done."""
        if self.link.certificate_only:
            credentials = credentials.of_certificate(self.link.certificate_name)

        def checked(verdict: Verdict) -> None:
            if not self.ended:
                done(verdict)
            self._proceed()

        def check() -> None:
            if not self.link.closing:
                self._logins.log_in(replace(credentials, peer=self.link.peer, wire=wire), checked)

        self._suspend()
        self.broker.runtime.slices.run(check)  # after an outage, all clients come at once

    def leaves_for(self, namespace: str) -> bool:
        """Ends the session if another broker of the cluster has the namespace."""
        if not self.link.is_redirected(namespace):
            return False
        self.end()
        self.link.close()
        return True

    def enter(
        self,
        namespace: Namespace,
        principal: Principal,
        wire: str,
        unacked_max: int,
        transaction_bytes_max: int,
    ) -> BrokerClient:
        self._deadline.cancel()
        client = BrokerClient(
            self.link,
            namespace,
            principal,
            wire,
            unacked_max,
            transaction_bytes_max,
            self._suspend,
            self._proceed,
        )
        self.client = client
        client.traced_as = f"{wire} {self.describe()['client'] or principal.name}"[:256].rstrip()
        principal.watch(self.stop)
        return client

    def renew(self, client: BrokerClient, principal: Principal) -> None:
        client.principal.unwatch(self.stop)
        client.renew(principal)
        principal.watch(self.stop)

    def end(self) -> None:
        """Leaves the broker. The link stays open briefly, for the protocol's closing frames."""
        if self.ended:
            return
        self.ended = True
        self.heartbeat.stop()
        self._deadline.cancel()
        self._deadline = self._clock.call_later(_CLOSE_TIMEOUT_MS, self.link.abort)
        client = self.client
        if client is not None:
            client.active = False
            client.principal.unwatch(self.stop)
            self.release_consumers()
            client.namespace.release(client)

    def identity(self, protocol: str, name: str) -> dict[str, object]:
        client = self.client
        return {
            "protocol": protocol,
            "namespace": "" if client is None else client.namespace.name,
            "user": "" if client is None else client.principal.name,
            "client": name,
            "unacked": 0 if client is None else client.unacked,
        }

    def _read(self) -> None:
        if self.link.closing:
            return
        client = self.client
        if client is not None:
            client.now_ms = self._clock.now_ms()
            client.in_read = True
        self.read_frames()
        client = self.client
        if client is None or self.ended:
            return
        client.in_read = False
        if client.has_published:
            client.has_published = False
            if self._flow.has_backpressure and self._flow.pause_if_needed(self._unblock):
                self.link.pause_reading()
                if self._flow.resource_alarms:
                    self.announce_blocked(", ".join(self._flow.resource_alarms))
        client.wake_consumers()

    def _unblock(self) -> None:
        self.link.resume_reading()
        self.announce_blocked("")

    def _suspend(self) -> None:
        self.holds += 1
        self.link.pause_reading()

    def _proceed(self) -> None:
        self.holds -= 1
        self.link.resume_reading()
        self._clock.call_soon(self._read)

    def _fell_silent(self) -> None:
        self.stop("no heartbeat came for two intervals")

    def _took_too_long(self) -> None:
        self.stop("the login was not completed in time; see connectTimeoutSeconds")
