"""`headrace test`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from headrace.cli.check import checked
from headrace.cli.exits import EXIT_FAILED, refuse
from headrace.core.settings import ConfigError

if TYPE_CHECKING:
    from headrace.routes.dry_runs.cases import Cases
    from headrace.routes.dry_runs.simulation import Simulation


def test(
    file: Path,
    /,
    *,
    config: Annotated[Path | None, Parameter(name=["--config", "-c"])] = None,
    verbose: Annotated[bool, Parameter(name=["--verbose", "-v"], negative="")] = False,
) -> None:
    """Run sample messages through routes on a simulated clock, and compare the output.

    Parameters
    ----------
    file
        The tests, in YAML, JSON or TOML.
    config
        The config to test, in place of the one that the file names.
    verbose
        Show the steps and outputs of tests that pass, too.
    """
    cases = _read(file)
    loaded, _ = checked(config or file.parent / cases.config)
    failures = 0
    for index, case in enumerate(cases.tests):
        try:
            simulation = case.run(loaded.config, loaded.folder, loaded.config.rollups)
        except ConfigError as error:
            refuse(ConfigError(f"{file}: tests[{index}].{error.key}", error.cause))
        fault = case.fault_in(simulation)
        print(f"ok    {case.name}" if fault is None else f"FAIL  {case.name}\n      {fault}")
        if fault is not None or verbose:
            _show(simulation)
        failures += fault is not None
    print(f"{len(cases.tests) - failures} passed, {failures} failed")
    if failures:
        sys.exit(EXIT_FAILED)


def _read(file: Path) -> "Cases":

    from headrace.config.documents import parse_document, read_text
    from headrace.config.explaining import converted
    from headrace.routes.dry_runs.cases import Cases

    try:
        return converted(parse_document(read_text(file), file.suffix), Cases)
    except ConfigError as error:
        refuse(ConfigError(str(file), str(error)))


def _show(simulation: "Simulation") -> None:
    for step in simulation.steps:
        print(f"      {step['place']}: {step['outcome']} ({step['detail']})")
    for index, output in enumerate(simulation.outputs):
        print(f"      output[{index}] = {json.dumps(output, ensure_ascii=False)}")
    for index, event in enumerate(simulation.alarms):
        given = {name: value for name, value in event.items() if value is not None}
        print(f"      alarms[{index}] = {json.dumps(given, ensure_ascii=False)}")
