"""Tells people about alarms, from the process that has the twins."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from headrace.server.parts import Parts
from headrace.twins.receivers.sending import NoticeSender
from headrace.twins.receivers.service import Receivers
from headrace.wires.apprise.client import AppriseProcesses


@contextmanager
def running(parts: Parts) -> Iterator[None]:
    twins = parts.twins
    sender = NoticeSender(twins.http, AppriseProcesses(parts.access.outbound_refusal))
    receivers = Receivers(parts.config.receivers, twins.alarms, twins.documents, sender, parts.gate)
    parts.receivers = receivers
    parts.reloaders.append(lambda new: partial(receivers.configure, new.config.receivers))
    try:
        with parts.stalls.watching("receiver", receivers.busy):
            yield
    finally:
        receivers.stop()
