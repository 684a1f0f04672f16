"""`headrace browse`."""

import asyncio
import json
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from cyclopts import Parameter

from headrace.cli.exits import EXIT_BAD_INPUT
from headrace.cli.manage.output import note, printable
from headrace.core.settings import ConfigError

_PASSWORD_VARIABLE = "OPCUA_PASSWORD"
_PLAIN_TEXT = re.compile(r"(?!(?:true|false|null)$)[a-z_][\w./-]*", re.IGNORECASE | re.ASCII)
_VALUE_CHARS_MAX = 60
_SERIAL_KEYS = ("baud", "parity", "stopBits")
_ANY_SIGNAL = {"id": "probe", "holding": 0}

Found = tuple[dict[str, Any], Sequence[tuple[msgspec.Struct, object]]]


def browse(
    url: str,
    /,
    *,
    name: str = "plc",
    path: str = "Objects",
    trust: Path | None = None,
    user: str | None = None,
    password: Annotated[str | None, Parameter(env_var=_PASSWORD_VARIABLE)] = None,
    insecure_login: Annotated[bool, Parameter(negative="")] = False,
    first: int = 0,
    count: int = 100,
) -> None:
    """Print what an OPC UA server or a Modbus device offers, as config. It writes nothing to the device.

    Parameters
    ----------
    url
        opc.tcp://HOST:4840, modbus://HOST:502?unitId=1 or modbus:///dev/ttyUSB0?unitId=1&baud=9600
    name
        The source's name, which is also that of its twin.
    path
        OPC UA: where to start, such as Objects/Press or a node id.
    trust
        OPC UA: sign and encrypt, with the certificates in this folder. Those that it lacks are put there.
    user
        OPC UA: the name to log in with.
    password
        OPC UA: its password.
    insecure_login
        OPC UA: send the password even without --trust.
    first
        Modbus: the first address to try in each table.
    count
        Modbus: how many addresses to try.
    """
    from headrace.sources.driver import LinkDown
    from headrace.sources.service import require_library

    logging.disable()  # the libraries log at length what the message below says once
    kind = {"opc.tcp": "opcua", "modbus": "modbus"}.get(url.partition("://")[0])
    try:
        if kind is None:
            raise ValueError("the URL must start with opc.tcp:// or modbus://")
        require_library(kind)
        source: dict[str, Any] = {"name": name, "type": kind}
        if kind == "modbus":
            source, signals = asyncio.run(_modbus(source, url, range(first, first + count)))
        else:
            login = {"user": user, "password": password if user else None, "insecureLogin": insecure_login}
            source |= {"url": url} | {key: value for key, value in login.items() if value}
            source, signals = asyncio.run(_opcua(source, path, trust))
    except (ValueError, ConfigError) as error:
        note(f"error: {error.cause if isinstance(error, ConfigError) else error}")
        sys.exit(EXIT_BAD_INPUT)
    except (LinkDown, OSError) as error:
        sys.exit(printable(f"error: {error}"))
    if not signals:
        sys.exit(
            "error: it answers, but has no signal there; "
            + ("try --first" if kind == "modbus" else "try --path")
        )
    _print_config(source, signals)


async def _opcua(source: dict[str, Any], path: str, folder: Path | None) -> Found:
    from headrace.sources.opcua import browsing
    from headrace.sources.opcua.config import OpcUaSource

    if folder is not None:
        security, certificate = await browsing.trust(OpcUaSource(source["url"], path, name="probe"), folder)
        note(f"The server shows the certificate {certificate}. Compare that with its own settings.")
        note(f"The server must trust ours, which is {security.cert}.")
        source["security"] = {key: value for key, value in msgspec.to_builtins(security).items() if value}
    elif "password" in source and "insecureLogin" not in source:
        raise ValueError("whoever answers could read the password; add --trust FOLDER, or --insecure-login")
    signals = await browsing.offered(msgspec.convert(source | {"browse": path}, OpcUaSource))
    return source | ({"password": {"fromEnv": _PASSWORD_VARIABLE}} if "password" in source else {}), signals


async def _modbus(source: dict[str, Any], url: str, addresses: range) -> Found:
    from headrace.sources.modbus import browsing
    from headrace.sources.modbus.config import ADDRESSES, ModbusSource

    if not addresses or addresses.start < 0 or addresses.stop > ADDRESSES:
        raise ValueError(f"--first and --count must name addresses from 0 to {ADDRESSES - 1}")
    parts = urlsplit(url)
    given: dict[str, Any] = dict(parse_qsl(parts.query))
    if parts.hostname:
        given = {"host": parts.hostname, "port": parts.port or 502} | given
    else:
        given["serial"] = {"port": parts.path} | {key: given.pop(key) for key in _SERIAL_KEYS if key in given}
    config = msgspec.convert(source | given | {"signals": [_ANY_SIGNAL]}, ModbusSource, strict=False)
    typed = msgspec.to_builtins(config)
    return source | {key: typed[key] for key in given}, await browsing.offered(config, addresses)


def _print_config(source: dict[str, Any], signals: Sequence[tuple[msgspec.Struct, object]]) -> None:
    print("sources:")
    for index, (key, value) in enumerate(source.items()):
        print(f"  {' ' if index else '-'} {key}: {_inline(value)}")
    print("    signals:")
    for signal, value in signals:
        fields = sorted(msgspec.structs.fields(signal), key=lambda field: field.name != "id")
        members = {
            f.encode_name: getattr(signal, f.name) for f in fields if getattr(signal, f.name) != f.default
        }
        print(f"      - {_inline(members)} # {json.dumps(value)[:_VALUE_CHARS_MAX]}")


def _inline(value: object) -> str:
    """As YAML on one line, in which a device's text stays text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(member)}" for key, member in value.items()) + "}"
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not (isinstance(value, str) and value.isprintable()))
