"""What the server prints once it serves."""

from importlib.metadata import version

from headrace.broker import queue
from headrace.config.loading import Loaded
from headrace.server.parts import Parts


def banner(parts: Parts) -> str:
    lines = opening_lines(parts.loaded, parts.listeners.addresses)
    if parts.config.postgres is not None:
        lines.append("  Store  PostgreSQL")
    return "\n".join([*lines, f"  Data   {parts.data_folder}", "Ready."])


def opening_lines(loaded: Loaded, addresses: dict[str, tuple[str, int]]) -> list[str]:
    is_compiled = not (queue.__file__ or "").endswith(".py")
    lines = [f"Headrace {version('headrace')} ({'compiled by mypyc' if is_compiled else 'uncompiled'})"]
    for wire, (host, port) in addresses.items():
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines.append(f"  {wire.upper():<7}{address}{' (TLS)' if loaded.config.listeners()[wire].tls else ''}")
        if wire == "http":
            reachable = f"localhost:{port}" if host in ("", "0.0.0.0", "::") else address
            lines[-1] += f", console at http{'s' if loaded.config.http.tls else ''}://{reachable}/"
    return lines if loaded.path is None else [*lines, f"  Config {loaded.path}"]
