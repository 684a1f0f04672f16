"""What all of a broker's namespaces, queues and streams share."""

from collections.abc import Callable
from typing import Final

from headrace.access.sender import Sender
from headrace.broker.config import BrokerConfig
from headrace.broker.flow_control import FlowControl
from headrace.broker.message import Message
from headrace.broker.persistence.journal import BrokerJournal
from headrace.broker.persistence.journal_writer import JournalWriter
from headrace.broker.persistence.message_rows import MessageRowReader
from headrace.broker.policies import Policies
from headrace.core.gate import Gate

# When the disk is slower than the publishers, this much may wait for the next commit.
_PENDING_BYTES_MAX: Final = 32 << 20
LOGS_PER_SOURCE: Final = 256


class Traffic:
    """How many messages one wire has carried since the start."""

    def __init__(self) -> None:
        self.received = 0
        self.delivered = 0


class Runtime:
    def __init__(self, gate: Gate, journal: BrokerJournal, config: BrokerConfig) -> None:
        self.gate = gate
        self.clock = gate.clock
        self.config = config
        self.policies = Policies(config.policies)
        self.journal = journal
        self.journal_writer = JournalWriter(gate, journal)
        self.flow = FlowControl(gate)
        self.slices = gate.slices
        self.row_reader = MessageRowReader(gate.clock)
        self.running = False  # timers wait until sessions and routes are bound again
        self.drops: dict[str, int] = {}
        self.tracer: Callable[[str, Message], None] | None = None  # sees each publish, with its namespace
        # Sees each publish that is refused with an error, and the cause. `tracer` may have seen it first.
        self.refusal_tracer: Callable[[str, Message, str], None] | None = None
        self.on_tracer: list[Callable[[], None]] = []  # told when more is to be seen
        self.retracer: Callable[[Message], None] | None = None  # sees each message that is paged back in
        # Records an audit event: the sender, the action, the namespace and the target.
        self.audit: Callable[[Sender | None, str, str, str], None] = lambda *_: None
        self.traffic = {wire: Traffic() for wire in ("mqtt", "amqp", "stomp", "http")}
        self._next_log = 0

    def count_drop(self, reason: str, count: int = 1) -> None:
        self.drops[reason] = self.drops.get(reason, 0) + count

    def trace_refusal(self, namespace: str, message: Message, cause: str) -> None:
        if self.refusal_tracer is not None:
            self.refusal_tracer(namespace, message, cause)

    def will_write(self, size: int) -> None:
        self.journal_writer.pending_bytes += size
        if self.journal_writer.pending_bytes > _PENDING_BYTES_MAX:
            self.flow.apply_backpressure(self.gate.hold)

    def new_logs(self) -> int:
        """The first of a run of unused log numbers, one for each priority."""
        first = self._next_log
        self._next_log += LOGS_PER_SOURCE
        return first

    def reserve_logs(self, log: int) -> None:
        self._next_log = max(self._next_log, (log // LOGS_PER_SOURCE + 1) * LOGS_PER_SOURCE)
