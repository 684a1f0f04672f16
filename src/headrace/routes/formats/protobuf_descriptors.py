"""Protobuf message classes made from a table of fields, so that no generated code is needed."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

# "plain" is left off the wire when zero or empty; "optional" and "oneof" fields are written whenever set.
Shape = Literal["plain", "optional", "oneof", "list", "map"]
Schema = Mapping[str, Sequence["ProtobufField"]]

ONEOF = "kind"  # the name of the group that a message's "oneof" fields form


class ProtobufField(NamedTuple):
    number: int
    name: str
    type: str = "string"  # a scalar type's name, or another message of the schema; a map's keys are strings
    shape: Shape = "plain"


def message_classes(package: str, schema: Schema) -> dict[str, Any]:
    """Each message's class, in a pool of its own, so that users' generated code cannot clash with it."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for name, fields in schema.items():
        _describe(file.message_type.add(name=name), fields, schema)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in schema
    }


def _describe(message: Any, fields: Sequence[ProtobufField], schema: Schema) -> None:
    if any(field.shape == "oneof" for field in fields):
        message.oneof_decl.add(name=ONEOF)
    for field in fields:
        described = message.field.add(name=field.name, number=field.number)
        repeats = field.shape in ("list", "map")
        described.label = described.LABEL_REPEATED if repeats else described.LABEL_OPTIONAL
        if field.shape == "map":
            entry = message.nested_type.add(name=field.name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _describe(entry, (ProtobufField(1, "key"), ProtobufField(2, "value", field.type)), schema)
            described.type, described.type_name = described.TYPE_MESSAGE, entry.name
        elif field.type in schema:
            described.type, described.type_name = described.TYPE_MESSAGE, field.type
        else:
            described.type = getattr(described, f"TYPE_{field.type.upper()}")
        if field.shape == "oneof":
            described.oneof_index = 0
        elif field.shape == "optional":  # proto3 spells presence as a group of one
            described.proto3_optional = True
            described.oneof_index = len(message.oneof_decl)
            message.oneof_decl.add(name=f"_{field.name}")
