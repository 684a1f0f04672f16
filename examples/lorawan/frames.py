"""The frames of an imaginary sensor, which measures temperature and humidity."""

import base64
import struct
from collections.abc import Iterator
from typing import Any

import headrace

READING_PORT = 2
SETTINGS_PORT = 10


def uplink(message: headrace.Message) -> dict[str, Any] | None:
    event = message.body
    if event.get("fPort") != READING_PORT:
        return None
    centidegrees, humidity = struct.unpack(">hB", base64.b64decode(event["data"]))
    return {
        "time": event["time"],
        "application": event["deviceInfo"]["applicationId"],
        "temperature": centidegrees / 100,
        "humidity": humidity,
        "rssi": max(gateway["rssi"] for gateway in event["rxInfo"]),
    }


def downlinks(message: headrace.Message) -> Iterator[headrace.Output]:
    for twin in message.body["body"]["data"]:
        eui = twin["id"].rpartition(":")[2]
        frame = base64.b64encode(struct.pack(">H", twin["reportSeconds"])).decode()
        yield headrace.Output(
            {"devEui": eui, "confirmed": True, "fPort": SETTINGS_PORT, "data": frame},
            topic=f"application/{twin['application']}/device/{eui}/command/down",
        )
