"""Each change of an alarm, as a message of the class `evt`."""

import msgspec

from headrace.broker.message import Message
from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.edgecommons.site import Site, new_header
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.targets.delivery import server_message
from headrace.twins.alarms.life_cycle import AlarmEvent


def event_message(event: AlarmEvent, site: Site, as_protobuf: bool, now_ms: int) -> Message:
    alarm = event.alarm
    members = {name: value for name, value in msgspec.to_builtins(alarm).items() if value is not None}
    body = {
        "severity": alarm.severity,
        "type": alarm.name,
        "message": alarm.message,
        "timestamp": rfc3339(event.at_ms),
        "alarm": True,
        "active": alarm.state == "active",
        "context": {"event": event.kind, **members},
    }
    envelope = {"header": new_header("evt", "1.0", now_ms), "identity": site.identity(), "body": body}
    if site.tags:
        envelope["tags"] = site.tags
    payload = codec.encode(envelope) if as_protobuf else msgspec.json.encode(envelope)
    return server_message(
        f"{site.base_topic}/evt/{alarm.severity}/{alarm.name}", payload, now_ms, 1, VIA_PREFIX
    )
