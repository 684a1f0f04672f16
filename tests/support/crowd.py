"""Many MQTT clients, each as a few packets on a plain socket."""

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Ack, Publish, Subscribe, TopicFilter
from tests.support.plain_mqtt import PlainMqtt


def lasting(server, client_id, wait=True):
    return PlainMqtt(
        server.mqtt_port, client_id=client_id, wait=wait, clean_start=False, session_expiry_s=3600
    )


def leave_sessions(server, count, topic_filter="all/#", qos=1, prefix="device"):
    """Returns the client ids of `count` absent sessions that have subscribed."""
    names = [f"{prefix}-{number}" for number in range(count)]
    for start in range(0, count, 200):
        clients = [lasting(server, name, wait=False) for name in names[start : start + 200]]
        for client in clients:
            client.send(Subscribe(1, [TopicFilter(topic_filter, qos)], {}))
        for client in clients:
            with client:
                assert (client.next().code, client.next().codes) == (0, [qos])
    return names


def collect(server, names, count=1):
    """Yields, for each session, its next `count` messages, which it acknowledges at QoS 1."""
    for start in range(0, len(names), 100):
        for client in [lasting(server, name, wait=False) for name in names[start : start + 100]]:
            with client:
                assert client.next().session_present
                messages = []
                for _ in range(count):
                    messages.append(message := client.next())
                    if message.qos == 1:
                        client.send(Ack(codes.PUBACK, message.packet_id))
                assert client.publish("nobody") == 0  # so the acknowledgements are committed
                yield messages


def publish_all(client, publishes, retain=False):
    """Each is a topic and a payload. They go at QoS 1, many in one write."""
    publishes = list(publishes)
    for start in range(0, len(publishes), 1000):
        run = publishes[start : start + 1000]
        packets = [Publish(topic, payload, 1, retain, {}, n) for n, (topic, payload) in enumerate(run, 1)]
        client.socket.sendall(b"".join(encode(packet, codes.V5) for packet in packets))
        assert {client.next().code for _ in run} == {0}
