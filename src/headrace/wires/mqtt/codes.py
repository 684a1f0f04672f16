"""The numbers of the protocol: versions, packet types and reason codes."""

from typing import Final

V31: Final = 3
V311: Final = 4
V5: Final = 5
VERSION_NAMES: Final = {V31: "3.1", V311: "3.1.1", V5: "5.0"}

# Packet types, as they stand in the high half of a packet's first byte.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x60
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x80
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA0
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
PINGRESP: Final = 0xD0
DISCONNECT: Final = 0xE0
AUTH: Final = 0xF0

PACKET_ID_MAX: Final = 65_535
REMAINING_LENGTH_MAX: Final = 268_435_455
NEVER_EXPIRES: Final = 0xFFFF_FFFF

# Reason codes of 5.0. From FAILURE upwards they are refusals.
SUCCESS: Final = 0x00
DISCONNECT_WITH_WILL: Final = 0x04
NO_SUBSCRIPTION_EXISTED: Final = 0x11
FAILURE: Final = 0x80
MALFORMED_PACKET: Final = 0x81
PROTOCOL_ERROR: Final = 0x82
IMPLEMENTATION_ERROR: Final = 0x83
UNSUPPORTED_VERSION: Final = 0x84
BAD_CLIENT_ID: Final = 0x85
BAD_LOGIN: Final = 0x86
NOT_AUTHORIZED: Final = 0x87
SERVER_UNAVAILABLE: Final = 0x88
SHUTTING_DOWN: Final = 0x8B
BAD_AUTHENTICATION_METHOD: Final = 0x8C
KEEP_ALIVE_TIMEOUT: Final = 0x8D
SESSION_TAKEN_OVER: Final = 0x8E
BAD_TOPIC_FILTER: Final = 0x8F
BAD_TOPIC_NAME: Final = 0x90
PACKET_ID_NOT_FOUND: Final = 0x92
RECEIVE_MAXIMUM_EXCEEDED: Final = 0x93
BAD_TOPIC_ALIAS: Final = 0x94
PACKET_TOO_LARGE: Final = 0x95
QUOTA_EXCEEDED: Final = 0x97
ADMINISTRATIVE_ACTION: Final = 0x98
BAD_PAYLOAD_FORMAT: Final = 0x99

# Reason codes that blame the published message, and those that do not.
FAULTS_OF_A_MESSAGE: Final = (MALFORMED_PACKET, BAD_TOPIC_NAME, PACKET_TOO_LARGE, BAD_PAYLOAD_FORMAT)
OUTAGES: Final = (0x88, 0x89, 0x8A, 0x8B, 0x8D, 0x8E, 0x91, 0x93, 0x96, 0x97, 0x98, 0x9C, 0x9D, 0x9F, 0xA0)
CONNECTION_RATE_EXCEEDED: Final = 0x9F

_REASON_NAMES: Final = {
    0x80: "unspecified error",
    0x81: "malformed packet",
    0x82: "protocol error",
    0x83: "implementation specific error",
    0x84: "unsupported protocol version",
    0x85: "client identifier not valid",
    0x86: "bad user name or password",
    0x87: "not authorized",
    0x88: "server unavailable",
    0x89: "server busy",
    0x8A: "banned",
    0x8B: "server shutting down",
    0x8C: "bad authentication method",
    0x8D: "keep alive timeout",
    0x8E: "session taken over",
    0x8F: "topic filter invalid",
    0x90: "topic name invalid",
    0x91: "packet identifier in use",
    0x92: "packet identifier not found",
    0x93: "receive maximum exceeded",
    0x94: "topic alias invalid",
    0x95: "packet too large",
    0x96: "message rate too high",
    0x97: "quota exceeded",
    0x98: "administrative action",
    0x99: "payload format invalid",
    0x9A: "retain not supported",
    0x9B: "QoS not supported",
    0x9C: "use another server",
    0x9D: "server moved",
    0x9E: "shared subscriptions not supported",
    0x9F: "connection rate exceeded",
    0xA0: "maximum connect time",
    0xA1: "subscription identifiers not supported",
    0xA2: "wildcard subscriptions not supported",
}

# Before 5.0 a CONNACK has five refusals of its own. Any other fault is answered by closing.
RETURN_CODES: Final = {
    UNSUPPORTED_VERSION: 1,
    BAD_CLIENT_ID: 2,
    CONNECTION_RATE_EXCEEDED: 3,  # listed first, so that the reverse look-up of 3 gives the next entry
    SERVER_UNAVAILABLE: 3,
    BAD_LOGIN: 4,
    NOT_AUTHORIZED: 5,
}


def reason_name(code: int) -> str:
    return _REASON_NAMES.get(code, f"reason code 0x{code:02X}")


class MqttViolation(Exception):
    """The peer's mistake, with the reason code that answers it."""

    def __init__(self, code: int, cause: str) -> None:
        super().__init__(cause)
        self.code = code
        self.cause = cause
