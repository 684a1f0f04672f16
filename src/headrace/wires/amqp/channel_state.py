"""What the parts of a channel share: its output, and the little state that more than one of them needs."""

from headrace.broker.errors import NotFound
from headrace.wires.amqp.frames import ContentWriter, method_frame
from headrace.wires.client import BrokerClient
from headrace.wires.transaction import Transaction


class Peer:
    """What one connection agreed to in its handshake, and the totals of its channels."""

    def __init__(self, frame_bytes_max: int, consumers_max: int) -> None:
        self.name = ""
        self.product = ""
        self.supports_cancel_notify = False
        self.supports_blocked = False
        self.frame_bytes_max = frame_bytes_max
        self.consumers_max = consumers_max
        self.consumers = 0
        self.arriving_bytes = 0  # of bodies that are only partly here


class ChannelState:
    def __init__(self, number: int, client: BrokerClient, peer: Peer) -> None:
        self.number = number
        self.client = client
        self.peer = peer
        self.writer = ContentWriter(number, peer.frame_bytes_max)
        self.transaction: Transaction | None = None
        self.last_queue = ""
        self.direct_reply_key = ""

    def reply(self, method: int, arguments: bytes = b"") -> None:
        self.client.reply(method_frame(self.number, method, arguments))

    def queue_name(self, given: str) -> str:
        """An empty name means the queue that this channel declared last."""
        if not given and not self.last_queue:
            raise NotFound("no queue is named, and none has been declared on this channel")
        return given or self.last_queue
