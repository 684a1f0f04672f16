"""`headrace check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.cli.exits import refuse
from headrace.core.settings import ConfigError

if TYPE_CHECKING:
    from headrace.config.loading import Loaded
    from headrace.routes.plan import RoutePlan


def check(file: Path, /) -> None:
    """Check a config file, and compile its routes and scripts, without starting anything.

    Parameters
    ----------
    file
        A config in Headrace's format, or in the edgecommons telemetry processor's.
    """
    loaded, plans = checked(file)
    for plan in plans:
        stages = [stage.kind for stage in plan.config.pipeline]
        target = f"{plan.target}:{plan.stream}" if plan.stream else plan.target
        print(f"  {plan.config.id}: {' -> '.join([', '.join(plan.context.filters), *stages, target])}")
        for warning in plan.context.warnings:
            print(f"warning: route {plan.config.id}: {warning}", file=sys.stderr)
    print(f"{file} is valid. Routes: {len(plans)}. Streams: {len(loaded.config.streams)}.")


def checked(file: Path) -> "tuple[Loaded, list[RoutePlan]]":
    """Exits, as the server would, if the config cannot be used."""
    from headrace.config.loading import load
    from headrace.core.clock import ManualClock
    from headrace.routes.plan import plan_routes
    from headrace.server.routes import destinations
    from headrace.sources.service import checked_logins, checked_sources

    try:
        loaded = load(file)
    except ConfigError as error:
        refuse(error)
    declared = destinations(loaded.config, [bridge.name for bridge in loaded.config.bridges])
    try:
        checked_sources(loaded.config.sources, loaded.folder)
        checked_logins(loaded.config.source_logins, loaded.folder)
        return loaded, plan_routes(loaded.config, loaded.folder, ManualClock(), declared)
    except ConfigError as error:
        refuse(loaded.locate(error))
