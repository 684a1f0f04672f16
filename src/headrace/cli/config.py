"""`headrace config`."""

from cyclopts import App

from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.output import print_json

app = App(name="config", help="Print the config's schema or reference, or a running server's config.")


@app.command
def schema() -> None:
    """Print the JSON Schema of the config file, for editors."""
    from headrace.config.reference import json_schema

    print_json(json_schema())


@app.command
def reference() -> None:
    """Print every key, with its type, default and meaning, as Markdown."""
    from headrace.config.reference import reference_page

    print(reference_page(), end="")


@app.command
def show(*, server: ServerOptions = DEFAULT_SERVER) -> None:
    """Print the config that a running server has in force, without its secrets."""
    print_json(ApiClient(server).get("/config"))
