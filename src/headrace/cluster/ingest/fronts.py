"""The broker keeps the fronts' routing tables current.

A commit that adds a receiver, such as a subscription, releases its output only once every front has confirmed
the change or its lease on the table has run out. So no publish after a SUBACK can miss that subscriber.
"""

import asyncio
import time
from functools import partial
from typing import Any, Final

from headrace.broker.broker import Broker
from headrace.cluster.ingest import frames
from headrace.cluster.ingest.forwarded import PLACE_KIND, ForwardedPublishes
from headrace.cluster.ingest.interest import Filter, Interest
from headrace.cluster.ingest.table import RouteSettings
from headrace.cluster.member import Member
from headrace.cluster.routes.partition_input import PartitionWriter
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.gate import Action
from headrace.core.settings import DEFAULT_NAMESPACE

_SEND_REMOVALS_EVERY_S: Final = 0.5
_SHARE_OF_A_NODES_LEASE: Final = 0.4  # so that a front which the roster has dropped has no table either


class _Front:
    def __init__(self, channel: Channel | None, lease_ends_s: float) -> None:
        self.channel = channel
        self.lease_ends_s = lease_ends_s
        self.confirmed = 0
        self.heard_s = time.monotonic()
        self.progress: list[list[int]] = []


class Fronts:
    def __init__(self, member: Member, broker: Broker, writer: PartitionWriter, traces: TraceNumbers) -> None:
        self._member = member
        self._broker = broker
        self._gate = broker.runtime.gate
        self._writer = writer
        self._traces = traces
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        self._interest = Interest(broker, partial(self._gate.before_commit, self._send_changes))
        self._lease_s = member.config.cluster.lease_secs * _SHARE_OF_A_NODES_LEASE
        self._routes: RouteSettings | None = None
        self._route_filters: list[Filter] = []
        self._taps = (False, False)
        self._version = 0
        self._awaited: tuple[int, Action] | None = None  # a version, and the commit that waits for it
        self._is_stopped = False
        # The fronts of the last broker, which may use its table for one more lease.
        self._inherited = self._records.restored(PLACE_KIND)
        self._resumable = set(self._inherited)
        self._fronts = {each: _Front(None, time.monotonic() + self._lease_s) for each in self._inherited}
        broker.runtime.on_tracer.append(partial(self._gate.before_commit, self._send_changes))
        self.close_table([])

    def may_resume(self, address: str) -> bool:
        return address in self._resumable

    async def run(self, resume_within_s: float) -> None:
        """The previous broker's fronts have `resume_within_s` to resume their clients' connections."""
        resume_until_s = time.monotonic() + resume_within_s
        while True:
            await asyncio.sleep(_SEND_REMOVALS_EVERY_S)
            self._send_changes()
            if time.monotonic() > resume_until_s - _SEND_REMOVALS_EVERY_S:
                self._resumable.clear()
                while self._inherited:
                    self._records.delete(PLACE_KIND, self._inherited.popitem()[0])

    def stop(self) -> None:
        """What the fronts send from here on is for the next broker."""
        self._is_stopped = True

    def close_table(self, route_filters: list[Filter]) -> None:
        """Makes the fronts buffer the routes' input. This commit waits until earlier input is stored."""
        self._routes, self._route_filters = None, route_filters
        self._broadcast(frames.TABLE, None, route_filters, must_wait=True)

    def open_table(self, routes: RouteSettings) -> None:
        self._interest.follow_routes(self._route_filters)
        self._interest.take_changes()
        self._routes = routes
        self._broadcast(frames.TABLE, routes, self._interest.all(), must_wait=False)

    def progress(self, partition: int) -> list[list[int]]:
        """Each front's watermark: a time, and a stream sequence that covers all its earlier publishes."""
        since_s = time.monotonic() - self._lease_s
        heard = (each for each in self._fronts.values() if each.heard_s > since_s)
        return [each.progress[partition] if each.progress else [0, 0] for each in heard]

    def accept(self, channel: Channel) -> None:
        """A front discards its table when it opens a channel, so it starts without a lease."""
        if self._is_stopped:
            return
        front = self._fronts[channel.peer] = _Front(channel, 0)
        place = self._inherited.pop(channel.peer, None)
        forwarded = ForwardedPublishes(self._broker, channel, place, self._writer, self._traces)
        channel.on_frames = partial(self._receive, front, channel, forwarded)
        channel.on_closed.append(partial(self._lost, front, channel))
        channel.send([frames.TAPS, self._version, *self._taps])
        filters = self._route_filters if self._routes is None else self._interest.all()
        channel.send([frames.TABLE, self._version, self._routes, filters])
        self._release_if_confirmed()

    def _receive(
        self, front: _Front, channel: Channel, forwarded: ForwardedPublishes, received: list[Frame]
    ) -> None:
        for kind, *content in () if self._is_stopped else received:
            if kind == frames.CONFIRM:
                front.confirmed = max(front.confirmed, content[0])
                self._release_if_confirmed()
            elif kind == frames.RENEW:
                asked_s, front.progress, unseen = content
                front.heard_s = time.monotonic()
                forwarded.count_unseen(unseen)
                self._gate.hold(partial(self._renew, front, channel, asked_s))
            else:
                forwarded.receive(kind, content)

    def _renew(self, front: _Front, channel: Channel, asked_s: float) -> None:
        """Runs after the pending commit. A replaced broker cannot commit, so it stops renewing leases."""
        front.lease_ends_s = time.monotonic() + self._lease_s
        channel.send([frames.RENEWED, asked_s + self._lease_s])

    def _lost(self, front: _Front, channel: Channel) -> None:
        front.channel = None
        if not self._is_stopped and self._fronts.get(channel.peer) is front:
            self._resumable.discard(channel.peer)
            self._records.delete(PLACE_KIND, channel.peer)
        self._release_if_confirmed()

    def _send_changes(self) -> None:
        runtime = self._broker.runtime
        added, removed = self._interest.take_changes()
        if (added or removed) and self._routes is not None:
            self._broadcast(frames.FILTERS, added, removed, must_wait=bool(added))
        earlier, self._taps = self._taps, (runtime.tracer is not None, runtime.retracer is not None)
        if self._taps != earlier:
            self._broadcast(frames.TAPS, *self._taps, must_wait=self._taps > earlier)

    def _broadcast(self, kind: int, *content: Any, must_wait: bool) -> None:
        self._version += 1
        for front in self._fronts.values():
            if front.channel is not None:
                front.channel.send([kind, self._version, *content])
        if must_wait:
            self._gate.confirm_commit(partial(self._wait_for, self._version))

    def _wait_for(self, version: int, release: Action) -> None:
        self._awaited = (version, release)
        self._release_if_confirmed()
        if self._awaited is not None:  # no lease is renewed meanwhile, since that waits for this commit too
            left_s = max(each.lease_ends_s for each in self._fronts.values()) - time.monotonic()
            self._gate.clock.call_later(round(left_s * 1000) + 5, self._release_if_confirmed)

    def _release_if_confirmed(self) -> None:
        now_s, roster = time.monotonic(), self._member.roster
        self._fronts = {
            address: front
            for address, front in self._fronts.items()
            if front.channel is not None or (front.lease_ends_s > now_s and address not in roster.gone)
        }
        if self._awaited is not None:
            version, release = self._awaited
            if all(each.confirmed >= version or each.lease_ends_s <= now_s for each in self._fronts.values()):
                self._awaited = None
                release()
