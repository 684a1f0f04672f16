"""Holds the subscriptions of sessions, which may be offline for long, to their users' present permissions."""

from headrace.access.principal import Principal, Verb
from headrace.access.readable import ReadableFilter
from headrace.access.service import Access
from headrace.wires.mqtt.sessions import Sessions
from headrace.wires.mqtt.subscription import SHARE, TOPICS, MqttSubscription


def review_subscriptions(sessions: Sessions, access: Access) -> None:
    """Run it at the start and when users or roles change. It stores nothing, and ends no subscription."""
    namespace = sessions.namespace
    is_wanted: dict[str, bool] = {}  # whether any member may read all that a group's queue gets
    for session in sessions.by_client.values():
        if not session.subscriptions:
            continue
        user = access.principal(session.ticket) if session.ticket else None
        for each in session.subscriptions.values():
            if each.kind == SHARE:
                queue = each.group_queue()
                if not is_wanted.get(queue):
                    is_wanted[queue] = user is None or _may_stay_in_group(user, namespace.name, each)
            elif each.kind == TOPICS and user is not None:
                part = _permitted_part(user, "read", namespace.name, each.filter)
                if part != each.readable:
                    each.readable = part
                    namespace.router.forget()
    for queue in is_wanted.keys() & namespace.sources.keys():
        for binding in namespace.sources[queue].bindings.values():
            namespace.router.set_suspended(binding, not is_wanted[queue])


def _may_stay_in_group(user: Principal, namespace: str, subscription: MqttSubscription) -> bool:
    part, earlier = _permitted_part(user, "consume", namespace, subscription.filter), subscription.readable
    return part is None or (earlier is not None and part.includes(earlier))


def _permitted_part(user: Principal, verb: Verb, namespace: str, topic_filter: str) -> ReadableFilter | None:
    """None stands for all of it."""
    if user.may(verb, namespace, "topic", topic_filter):
        return None
    return user.readable(verb, namespace, topic_filter)
