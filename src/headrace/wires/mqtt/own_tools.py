"""What a CONNACK tells Headrace's own commands, in user properties. Other clients are not sent them."""

from typing import Final

CLIENT_ID_PREFIX: Final = "headrace-cli-"
NAMESPACE: Final = "namespace"
HTTP_URL: Final = "http-url"  # with * for the host that the client has reached; empty if there is none
