"""Each parser that we wrote, and the sound inputs that its fuzzing starts from."""

from tests.fuzz import formats, languages, wires

TARGETS = {
    "mqtt": (wires.mqtt, wires.MQTT_SEEDS),
    "amqp": (wires.amqp, wires.AMQP_SEEDS),
    "stomp": (wires.stomp, wires.STOMP_SEEDS),
    "http": (wires.http, wires.HTTP_SEEDS),
    "http_session": (wires.http_session, wires.HTTP_SESSION_SEEDS),
    "q": (languages.q, languages.Q_SEEDS),
    "key_paths": (languages.key_paths, languages.KEY_PATH_SEEDS),
    "rhai": (languages.rhai, languages.RHAI_SEEDS),
    "recordings": (languages.recordings, languages.RECORDING_SEEDS),
    "envelopes": (languages.envelopes, languages.ENVELOPE_SEEDS),
    "line_protocol": (formats.line_protocol, formats.LINE_SEEDS),
    "senml": (formats.decoding("senml"), formats.SENML_SEEDS),
    "opcua_json": (formats.decoding("opcua"), formats.OPCUA_SEEDS),
    "cbor": (formats.decoding("cbor"), formats.CBOR_SEEDS),
    "readings": (formats.decoding("readings"), formats.READINGS_SEEDS),
}
