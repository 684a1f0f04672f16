"""What the server prints once it serves."""

from importlib.metadata import version

from headrace.broker.queues import queue
from headrace.config.loading import Loaded
from headrace.server.parts import Parts
from headrace.wires.addresses import address_text, is_wildcard


def banner(parts: Parts) -> str:
    lines = opening_lines(parts.loaded, parts.listeners.addresses)
    if parts.config.postgres is not None:
        lines.append("  Store  PostgreSQL")
    return "\n".join([*lines, f"  Data   {parts.data_folder}", "Ready."])


def opening_lines(loaded: Loaded, addresses: dict[str, tuple[str, int]]) -> list[str]:
    is_compiled = not (queue.__file__ or "").endswith(".py")
    lines = [f"Headrace {version('headrace')} ({'compiled by mypyc' if is_compiled else 'uncompiled'})"]
    for key, (host, port) in addresses.items():
        is_tls = loaded.config.listeners()[key].tls is not None
        wire, _, name = key.partition(".listeners.")
        lines.append(
            f"  {wire.upper():<7}{name and name + ': '}{address_text(host, port)}{' (TLS)' if is_tls else ''}"
        )
        if wire == "http":
            reachable = address_text("localhost" if is_wildcard(host) else host, port)
            lines[-1] += f", console at http{'s' if is_tls else ''}://{reachable}/"
    return lines if loaded.path is None else [*lines, f"  Config {loaded.path}"]
