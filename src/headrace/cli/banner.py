"""What the server prints once it serves."""

from importlib.metadata import version

from headrace.broker import queue
from headrace.server.parts import Parts


def banner(parts: Parts) -> str:
    is_compiled = not (queue.__file__ or "").endswith(".py")
    lines = [f"Headrace {version('headrace')} ({'compiled by mypyc' if is_compiled else 'uncompiled'})"]
    for wire, (host, port) in parts.listeners.addresses.items():
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines.append(f"  {wire.upper():<7}{address}{' (TLS)' if parts.config.listeners()[wire].tls else ''}")
    if parts.loaded.path is not None:
        lines.append(f"  Config {parts.loaded.path}")
    if parts.config.postgres is not None:
        lines.append("  Store  PostgreSQL")
    return "\n".join([*lines, f"  Data   {parts.data_folder}", "Ready."])
