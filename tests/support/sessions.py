"""AMQP and STOMP sessions on a manual clock, with no sockets. pika's codec speaks for the AMQP client."""

from pika import frame, spec

from headrace.wires.amqp.config import AmqpConfig
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.session import AmqpSession
from headrace.wires.link import Link
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.session import StompSession
from tests.support.logins import OpenLogins


class Wire:
    """The socket that a session writes to."""

    def __init__(self, rig, new_session):
        self.rig = rig
        self.output = b""
        self.is_closed = False
        self.is_paused = False
        self.link = Link(rig.gate, self)
        self.session = new_session(self.link)
        self.link.on_drained = self.session.drained

    def feed(self, *chunks):
        for chunk in chunks:
            self.session.receive(chunk)
            self.rig.turn()

    def write(self, data):
        self.output += data

    def close(self):
        self.is_closed = True
        self.rig.clock.call_soon(self.session.closed)

    abort = close

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False


def methods(*each, channel=1):
    return b"".join(frame.Method(channel, method).marshal() for method in each)


def publish_frames(key, body, exchange="", mandatory=False, **properties):
    method = methods(spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=mandatory))
    header = frame.Header(1, len(body), spec.BasicProperties(**properties)).marshal()
    return method + header + (frame.Body(1, body).marshal() if body else b"")


def amqp_greeting(heartbeat_s=0, frame_bytes=131072):
    capabilities = {"capabilities": {"connection.blocked": True, "consumer_cancel_notify": True}}
    handshake = methods(
        spec.Connection.StartOk(capabilities, "PLAIN", "\0guest\0guest"),
        spec.Connection.TuneOk(8, frame_bytes, heartbeat_s),
        spec.Connection.Open("/"),
        channel=0,
    )
    return b"AMQP\0\0\x09\x01" + handshake + methods(spec.Channel.Open())


class AmqpPeer(Wire):
    def __init__(self, rig, greeting=None, **settings):
        config = AmqpConfig(**settings)
        super().__init__(rig, lambda link: AmqpSession(link, config, rig.broker, OpenLogins(), DecodeCache()))
        self.feed(amqp_greeting() if greeting is None else greeting)
        self.greeted = self.take()

    def take(self):
        """Methods, properties and bodies, in their order, and "beat" for a heartbeat."""
        found = []
        while self.output:
            size, each = frame.decode_frame(self.output)
            assert size, "the server sent part of a frame"
            self.output = self.output[size:]
            parts = [
                getattr(each, name) for name in ("method", "properties", "fragment") if hasattr(each, name)
            ]
            found.append(parts[0] if parts else "beat")
        return found

    def bodies(self):
        return [each for each in self.take() if isinstance(each, bytes)]


STOMP_GREETING = b"CONNECT\naccept-version:1.2\nhost:/\n\n\0"


class StompPeer(Wire):
    def __init__(self, rig, greeting=STOMP_GREETING, **settings):
        config = StompConfig(**settings)
        super().__init__(rig, lambda link: StompSession(link, config, rig.broker, OpenLogins()))
        self.feed(greeting)
        self.greeted = self.take()

    def take(self):
        """The frames, each without its NUL. No body may hold one."""
        frames, self.output = self.output.split(b"\0")[:-1], b""
        return frames

    def bodies(self):
        return [each.partition(b"\n\n")[2] for each in self.take() if each.startswith(b"MESSAGE")]
