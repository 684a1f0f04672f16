"""A message broker, stream processor and NGSI-LD context broker that share one commit."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.server.embedding import Server

__all__ = ["Server"]


def __getattr__(name: str) -> Any:
    if name != "Server":
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    from headrace.server.embedding import Server  # late, so that the command line starts quickly

    return Server
