"""The verbs that `headrace routes` and `headrace sources` share, for those that are kept in the store."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions, part
from headrace.cli.manage.output import note, print_json, print_table, printable

DraftFile = Annotated[Path, Parameter(allow_leading_hyphen=True, help="YAML or JSON; - is standard input.")]
Note = Annotated[str, Parameter(name="--note", help="Why, for the list of versions.")]
Replaces = Annotated[int | None, Parameter(help="The current version, as you last saw it.")]


def draft_text(file: Path) -> str:
    from headrace.config.documents import read_text
    from headrace.core.settings import ConfigError

    try:
        return sys.stdin.read() if str(file) == "-" else read_text(file)
    except (ConfigError, UnicodeDecodeError) as error:
        fail(f"{file}: {error}", EXIT_BAD_INPUT)


def require_no_fault(file: Path, checked: dict[str, Any]) -> None:
    if (fault := checked["fault"]) is not None:
        place = f"{file}:{fault['line']}" if fault["line"] else str(file)
        fail(printable(": ".join(filter(None, (place, fault["key"], fault["cause"])))), EXIT_BAD_INPUT)
    for warning in checked["warnings"]:
        note(f"warning: {warning}")


def add_commands(app: App, noun: str) -> None:
    def path(name: str, rest: str) -> str:
        return f"/{noun}s/{part(name)}/{rest}"

    def report(server: ServerOptions, saved: dict[str, Any]) -> None:
        for warning in saved["warnings"]:
            note(f"warning: {warning}")
        if server.json:
            print_json(saved)
        else:
            print(f"Saved as version {saved['version']}.")

    @app.command(help=f"Print a {noun}'s settings, as `save` takes them.")
    def get(
        name: str,
        /,
        *,
        at: Annotated[int | None, Parameter(help="An earlier version.")] = None,
        server: ServerOptions = DEFAULT_SERVER,
    ) -> None:
        found = ApiClient(server).get(path(name, "definition" if at is None else f"versions/{at}"))
        if server.json:
            return print_json(found)
        print("# From the config file" if found["owner"] == "file" else f"# Version {found['version']}")
        print("\n".join(map(printable, found["text"].splitlines())))
        return None

    @app.command(help=f"Add a {noun} to the store, or with --replaces change one.")
    def save(
        name: str,
        file: DraftFile,
        /,
        *,
        replaces: Replaces = None,
        why: Note = "",
        server: ServerOptions = DEFAULT_SERVER,
    ) -> None:
        body = {"text": draft_text(file), "version": replaces, "note": why}
        report(server, ApiClient(server).call("PUT", path(name, "definition"), body))

    @app.command(help=f"Delete a stored {noun}. `restore` brings it back.")
    def delete(name: str, /, *, replaces: Replaces = None, server: ServerOptions = DEFAULT_SERVER) -> None:
        ApiClient(server).call("DELETE", path(name, "definition"), params={"version": replaces})
        print("Deleted.")

    @app.command(help=f"List the versions of a stored or deleted {noun}.")
    def versions(name: str, /, *, server: ServerOptions = DEFAULT_SERVER) -> None:
        found = ApiClient(server).get(path(name, "versions"))["items"]
        if server.json:
            return print_json(found)
        rows = [
            (each["version"], each["time"], each["user"], "deleted" if each["deleted"] else each["note"])
            for each in found
        ]
        return print_table(("version", "saved", "by", "note"), rows, "versions")

    @app.command(help=f"Go back to an earlier version of a {noun}.")
    def restore(
        name: str,
        to: int,
        /,
        *,
        replaces: Replaces = None,
        why: Note = "",
        server: ServerOptions = DEFAULT_SERVER,
    ) -> None:
        client = ApiClient(server)
        if replaces is None:
            latest = client.get(path(name, "versions"))["items"][:1]
            replaces = next((each["version"] for each in latest if not each["deleted"]), None)
        report(server, client.post(path(name, "restore"), {"to": to, "version": replaces, "note": why}))
