"""Sends one message, which it reads from its input, and exits with 0 if that worked.

Before each connection it writes the address to its output, and waits for the answer `yes`.
"""

import ipaddress
import json
import os
import socket
import sys
import threading
from typing import Any, TextIO


def guard_sockets(questions: TextIO) -> None:
    asking = threading.Lock()

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("socket.connect", "socket.sendto") or arguments[0].family == socket.AF_UNIX:
            return
        host, port = arguments[1][:2]
        for address in _addresses(host, arguments[0].family):
            with asking:
                print(json.dumps([address, port]), file=questions, flush=True)
                if sys.stdin.readline() != "yes\n":
                    raise PermissionError("the outbound policy refuses this address")

    sys.addaudithook(check)


def _addresses(host: str, family: int) -> list[str]:
    """Mail and HTTP libraries resolve a name before they connect, but a few of Apprise's services do not."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, family, socket.SOCK_STREAM)]


def main() -> int:
    url, title, text, kind = json.loads(sys.stdin.buffer.readline())
    questions = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing that Apprise prints is taken for a question
    guard_sockets(questions)
    import apprise

    sent = apprise.Apprise(url).notify(text, title, kind, body_format=apprise.NotifyFormat.TEXT)
    return 0 if sent else 1


if __name__ == "__main__":
    sys.exit(main())
