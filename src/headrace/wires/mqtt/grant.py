"""What the broker tells a cluster's front about a login, so that the front can take its publishes."""

import msgspec

from headrace.access.readable import ReadableFilter


class PublishGrant(msgspec.Struct, array_like=True):
    namespace: str
    client_id: str
    version: int
    sender: bytes  # as it is stored with a message
    writable: ReadableFilter | None  # the topics that it may publish to, or None for all
    keep_alive_s: int
    packet_bytes_max: int
    body_bytes_max: int
    aliases_max: int
    explained_bytes_max: int  # the largest acknowledgement that may carry a reason string; 0 if none may
