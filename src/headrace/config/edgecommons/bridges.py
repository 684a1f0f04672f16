"""The edgecommons `messaging` block: the brokers that the processor is a client of."""

from pathlib import Path

from headrace.config.edgecommons.schema import ConnectionBlock
from headrace.core.settings import ConfigError
from headrace.wires.mqtt.config import BridgeConfig, BridgeRule
from headrace.wires.mqtt.remote import RemoteTls

LOCAL = "local"


def bridge_of(name: str, connection: ConnectionBlock, filters: list[str] | None = None) -> BridgeConfig:
    """With `filters`, it carries the whole bus: those topics in, and all that is published here out."""
    credentials, qos = connection.credentials, connection.qos
    files = [credentials.ca_path, credentials.cert_path, credentials.key_path]
    try:
        return BridgeConfig(
            name=name,
            host=connection.host or connection.endpoint or "",
            port=connection.port,
            version="3.1.1",
            client_id=connection.client_id,
            username=credentials.username,
            password=credentials.password,
            tls=RemoteTls(*(file and str(Path.cwd() / file) for file in files))
            if credentials.ca_path
            else None,
            clean_start=True,
            inbound=[_subscription(text, connection) for text in filters or []],
            outbound=[] if filters is None else [BridgeRule("#", qos.publish)],
        )
    except ValueError as error:
        raise ConfigError(f"messaging.{name}", str(error)) from None


def _subscription(text: str, connection: ConnectionBlock) -> BridgeRule:
    _, group, topic = text.split("/", 2) if text.startswith("$share/") else ("", "", text)
    return BridgeRule(topic, connection.qos.subscribe, group=group)
