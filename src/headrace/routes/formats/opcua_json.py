"""OPC UA PubSub's JSON messages (OPC 10000-14, 7.2.5), of versions 1.04 and 1.05.

Each field of a DataSetMessage becomes a signal update. Either header may be absent, as the masks allow.
"""

from typing import Any, Final

from headrace.core.reading import BAD, GOOD, UNCERTAIN, parse_number, quality_of, worse
from headrace.routes.formats import loose_json
from headrace.routes.formats.parts import (
    NAME_CHARS_MAX,
    check_count,
    escaped,
    identity_under,
    signal_update,
    time_text,
    with_parts,
)
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.values import as_text, as_time_us

_DATA_SET_HEADER: Final = frozenset(
    {"DataSetWriterId", "DataSetWriterName", "PublisherId", "WriterGroupName", "SequenceNumber"}
    | {"MetaDataVersion", "MinorVersion", "Timestamp", "Status", "MessageType"}
)
_DATA_VALUE: Final = frozenset(
    {"UaType", "Value", "Dimensions", "Status", "StatusCode", "SourceTimestamp", "ServerTimestamp"}
    | {"SourcePicoseconds", "ServerPicoseconds", "SourcePicoSeconds", "ServerPicoSeconds"}
)
_VARIANT: Final = frozenset({"Type", "Body", "Dimensions"})
_SPELT_AS_TEXT: Final = (8, 9, 10, 11)  # Int64 and UInt64 always, Float and Double when not finite
_NOT_FINITE: Final = ("NaN", "Infinity", "-Infinity")
_NO_TIME: Final = ("0001-01-01", "1601-01-01")  # how a null DateTime is written
_BY_SEVERITY: Final = (GOOD, UNCERTAIN, BAD, BAD)


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Raises `Unprocessable`."""
    document = loose_json.decode(topic, received_ms, payload).body
    network = document if isinstance(document, dict) and _is_network_message(document) else {}
    if network.get("MessageType", "ua-data") != "ua-data":  # metadata, status and the like
        return with_parts(topic, received_ms, payload, [])
    messages = network.get("Messages", []) if network else document
    parts: list[Item] = []
    for message in messages if isinstance(messages, list) else [messages]:
        header, fields = _header_and_fields(message)
        check_count(len(parts) + len(fields))
        envelope = _envelope(topic, network, header) if fields else {}
        for name, field in fields.items():
            parts.append(signal_update(topic, received_ms, envelope, {"id": name}, _sample(field, header)))
            parts[-1].number_as_part(len(parts) - 1)
    return with_parts(topic, received_ms, payload, parts)


def _is_network_message(document: dict[str, Any]) -> bool:
    return "MessageId" in document or isinstance(document.get("Messages"), (list, dict))


def _header_and_fields(message: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if not isinstance(message, dict):
        raise Unprocessable("an OPC UA DataSetMessage is an object")
    if isinstance(message.get("Payload"), dict):
        return message, message["Payload"]
    is_keep_alive = message.get("MessageType") == "ua-keepalive" or (
        not message.keys().isdisjoint(("DataSetWriterId", "DataSetWriterName"))
        and message.keys() <= _DATA_SET_HEADER | {"Payload"}
    )
    return {}, {} if is_keep_alive else message


def _envelope(topic: str, network: dict[str, Any], header: dict[str, Any]) -> dict[str, Any]:
    named = {
        "publisher": as_text(network.get("PublisherId", header.get("PublisherId"))),
        "writer": as_text(header.get("DataSetWriterId", header.get("DataSetWriterName"))),
    }
    tags, message_id = {key: name for key, name in named.items() if name}, as_text(network.get("MessageId"))
    if any(len(name) > NAME_CHARS_MAX for name in [*tags.values(), message_id]):
        raise Unprocessable(f"an OPC UA id has at most {NAME_CHARS_MAX} characters")
    envelope: dict[str, Any] = {"tags": tags, "header": {"uuid": message_id} if message_id else {}}
    if tags:
        envelope["identity"] = identity_under(topic, [escaped(name) for name in tags.values()])
    return envelope


def _sample(field: Any, header: dict[str, Any]) -> dict[str, Any]:
    is_data_value = isinstance(field, dict) and field.keys() <= _DATA_VALUE
    given = field if is_data_value else {"Value": field}
    sample: dict[str, Any] = {"value": _value(given.get("Value"), given.get("UaType"))}
    status, overall = given.get("Status", given.get("StatusCode")), _quality(header.get("Status"))
    # An Uncertain header says that some field is bad. DataValues say which, so the others stay good.
    own = _quality(status)
    sample["quality"] = own if is_data_value and overall != BAD else worse(own, overall)
    if status:
        sample["qualityRaw"] = as_text(
            status.get("Symbol", status.get("Code")) if isinstance(status, dict) else status
        )
    source, server = _time(given.get("SourceTimestamp")), _time(given.get("ServerTimestamp"))
    if source:
        sample["sourceTs"] = source
    if server := server or _time(header.get("Timestamp")):
        sample["serverTs"] = server
    return sample


def _value(value: Any, built_in_type: Any) -> Any:
    if isinstance(value, dict) and type(value.get("Type")) is int and value.keys() <= _VARIANT:
        value, built_in_type = value.get("Body"), value["Type"]
    if built_in_type in _SPELT_AS_TEXT:
        return [parse_number(each) for each in value] if isinstance(value, list) else parse_number(value)
    return None if built_in_type is None and value in _NOT_FINITE else value


def _quality(status: Any) -> str:
    """A StatusCode is a number, or an object of `Code` and `Symbol`. Unlike in OPC DA, 0 is good."""
    code = status.get("Code", status.get("Symbol")) if isinstance(status, dict) else status
    return _BY_SEVERITY[code >> 30 & 3] if type(code) is int else quality_of(code)


def _time(given: Any) -> str:
    is_null = given is None or (isinstance(given, str) and given.startswith(_NO_TIME))
    return "" if is_null else time_text(as_time_us(given))
