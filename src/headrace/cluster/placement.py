"""Which node should run each unit. Every process works it out alike, from the roster."""

from collections.abc import Mapping, Sequence
from typing import Final

from headrace.cluster.roster import Presence

_SETTLED_AFTER_S: Final = 3


def spread(holders: Mapping[int, str | None], nodes: Sequence[str]) -> dict[int, str]:
    """Gives the nodes even shares with the fewest moves. `holders` has each unit's node now, if any.

    A node never loses its lowest unit.
    """
    if not nodes:
        return {}
    held = {node: sorted(unit for unit, holder in holders.items() if holder == node) for node in nodes}
    least, extra = divmod(len(holders), len(nodes))
    busiest_first = sorted(nodes, key=lambda node: -len(held[node]))
    placed: dict[int, str] = {}
    vacancies: list[str] = []
    for rank, node in enumerate(busiest_first):
        units, share = held[node], least + (rank < extra)
        del units[1 : 1 + max(len(units) - share, 0)]
        placed |= dict.fromkeys(units, node)
        vacancies += [node] * (share - len(units))
    vacancies.sort(key=nodes.index)
    return placed | dict(zip(sorted(holders.keys() - placed.keys()), vacancies, strict=True))


def is_settled(worker: Presence) -> bool:
    """Whether a worker has run long enough to be handed units. One in a crash loop never has."""
    return bool(worker.about.get("uptime_seconds", 0) >= _SETTLED_AFTER_S)
