"""`headrace init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headrace.cli.exits import fail, refuse


def init(
    file: Path = Path("headrace.yaml"),
    /,
    *,
    force: Annotated[bool, Parameter(negative="", help="Replace a file that is there.")] = False,
) -> None:
    """Write a commented starter config, in which each device gets a twin and an archive."""
    if file.suffix not in (".yaml", ".yml"):
        refuse(f"{file}: the starter is YAML, so its name must end in .yaml")
    try:
        with file.open("wb" if force else "xb") as written:
            written.write(files("headrace.cli").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        fail(f"{file} exists; replace it with --force")
    except OSError as error:
        fail(f"cannot write {file}: {error.strerror}")
    print(
        f"Wrote {file}. Start it with: headrace serve{'' if str(file) == 'headrace.yaml' else f' -c {file}'}"
    )
