"""SUBSCRIBE and UNSUBSCRIBE. Each filter is granted or refused on its own."""

import logging

from headrace.broker.errors import BrokerError
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.mapping import first_values
from headrace.wires.mqtt.packets import FilterAck, Subscribe, TopicFilter, Unsubscribe
from headrace.wires.mqtt.properties import MqttProperties
from headrace.wires.mqtt.refusals import MqttRefusal, reason_code
from headrace.wires.mqtt.service import MqttService
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.subscription import SHARE, TOPICS, MqttSubscription
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights

log = logging.getLogger(__name__)


def subscribe(
    request: Subscribe, session: MqttSession, writer: PacketWriter, rights: BrokerRights, service: MqttService
) -> None:
    outcomes: list[int] = []
    first_cause = ""
    owed_retained: list[MqttSubscription] = []
    for asked in request.filters:
        is_new = asked.text not in session.subscriptions
        try:
            subscription = _subscription(asked, request.properties, service.config)
            session.subscribe(subscription, writer, rights)
        except BrokerError as error:
            outcomes.append(reason_code(error) if writer.version == codes.V5 else codes.FAILURE)
            first_cause = first_cause or str(error)
            continue
        outcomes.append(subscription.qos)
        # MQTT-3.3.1-9 to -11
        if subscription.kind == TOPICS and (
            asked.retain_handling == 0 or (asked.retain_handling == 1 and is_new)
        ):
            owed_retained.append(subscription)
    if first_cause:
        log.info("refused a subscription of client %r: %s", session.client_id, first_cause)
    writer.answer(FilterAck(codes.SUBACK, request.packet_id, outcomes), first_cause)
    for subscription in {each.text: each for each in owed_retained}.values():
        service.sys_topics.send_current(session, subscription)
        session.topics.send_retained(subscription)
    session.outbox.dispatch()


def unsubscribe(request: Unsubscribe, session: MqttSession, writer: PacketWriter) -> None:
    outcomes = [
        codes.SUCCESS if session.unsubscribe(text) else codes.NO_SUBSCRIPTION_EXISTED
        for text in request.filters
    ]
    writer.answer(FilterAck(codes.UNSUBACK, request.packet_id, outcomes))


def _subscription(asked: TopicFilter, properties: MqttProperties, config: MqttConfig) -> MqttSubscription:
    subscription = MqttSubscription(asked.text, asked.qos)
    if subscription.filter in config.refuse_filters:
        raise MqttRefusal(codes.FAILURE, f"{subscription.filter!r} is listed in mqtt.refuseFilters")
    if subscription.kind == SHARE and asked.no_local:  # MQTT-3.8.3-4
        raise MqttViolation(codes.PROTOCOL_ERROR, "a shared subscription may not have the No Local option")
    subscription.no_local = asked.no_local
    subscription.retain_as_published = asked.retain_as_published
    subscription.identifiers = properties.get("subscription_ids")
    if subscription.kind != TOPICS and "user" in properties:
        subscription.arguments = first_values(properties["user"])
    return subscription
