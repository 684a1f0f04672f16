"""Which part of a write goes to which source, and what is left for this broker (4.3.6.3)."""

from typing import Final

from headrace.twins.calls import Write
from headrace.twins.federation.remote_writes import supports
from headrace.twins.federation.source import ContextSource
from headrace.twins.registry.registration import PROXIED

_DELETIONS: Final = ("deleteEntity", "deleteBatch", "deleteTemporal")


class WritePlan:
    def __init__(self, write: Write, sources: list[ContextSource]) -> None:
        self.parts: list[tuple[ContextSource, Write]] = []
        names = [write.attribute] if write.attribute else list(write.fragment["attrs"])
        is_deletion, remaining = write.operation in _DELETIONS, names
        for mode in ("exclusive", "redirect", "inclusive"):
            taken: set[str] = set()
            for source in sources:
                share = source.share(remaining)
                is_concerned = share or is_deletion or not (names or source.attrs)
                if source.mode == mode and is_concerned and (mode in PROXIED or supports(source, write)):
                    self.parts.append((source, _with_only(write, share)))
                    taken.update(share if mode in PROXIED else ())
            remaining = [name for name in remaining if name not in taken]
        # With nothing left to write, the entity need not exist here. If it does, it may still be affected.
        self.is_all_remote = not remaining and any(source.mode in PROXIED for source, _ in self.parts)
        affects_the_rest = is_deletion or write.operation == "replaceEntity"
        self.local = _with_only(write, remaining) if affects_the_rest or not self.is_all_remote else None


def _with_only(write: Write, names: list[str]) -> Write:
    attributes = write.fragment["attrs"]
    return write.with_(
        fragment={**write.fragment, "attrs": {n: attributes[n] for n in names if n in attributes}}
    )
