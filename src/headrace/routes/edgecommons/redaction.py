"""The config as it may be shown to anyone on the bus."""

import re
from typing import Any

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"^pin$|password|passphrase|secret|api[._-]?key|key\.pem|jaas|authorization|.token$|cookie", re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"(?<=://)([^/:@\s]*):[^/\s]*@")
_TOKEN_IN_URL = re.compile(r"\b((?:nats|tls)://)[^/:@\s]+@")


def redacted(value: Any, hide: bool = False) -> Any:
    if isinstance(value, dict):
        return {name: redacted(member, hide or _is_secret(str(name))) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(element, hide) for element in value]
    if hide and value is not None:
        return HIDDEN
    if not isinstance(value, str):
        return value
    return _TOKEN_IN_URL.sub(rf"\1{HIDDEN}@", _PASSWORD_IN_URL.sub(rf"\1:{HIDDEN}@", value))


def _is_secret(name: str) -> bool:
    return name in ("credentials", "postgres", "webhook", "apprise") or _SECRET_NAME.search(name) is not None
