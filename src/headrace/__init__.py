"""A message broker, stream processor and NGSI-LD context broker that share one commit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.routes.scripts.python import Message, Output, StageFunction
    from headrace.server.embedding import Server

__all__ = ["Message", "Output", "Server", "StageFunction"]


def __getattr__(name: str) -> Any:
    """Imports late, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
    module = "headrace.server.embedding" if name == "Server" else "headrace.routes.scripts.python"
    return getattr(import_module(module), name)
