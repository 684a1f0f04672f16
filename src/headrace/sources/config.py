"""What the settings of all sources share."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Final

from msgspec import Meta

from headrace.core.settings import DEFAULT_NAMESPACE, Settings, duration_ms
from headrace.sources.signal_updates import check_names

SIGNALS_MAX: Final = 100_000

_INTERVAL_MS_MIN: Final = 10

Name = Annotated[str, Meta(min_length=1, max_length=128)]


class SignalSettings(Settings, frozen=True, kw_only=True):
    id: Annotated[str, Meta(min_length=1, max_length=256, description="The signal's name.")]
    unit: Annotated[Name | None, Meta(description="A UN/CEFACT code, such as `CEL` or `KWT`.")] = None
    writable: Annotated[bool, Meta(description="Whether a set-point may be written to it.")] = False


class SourceSettings(Settings, frozen=True, kw_only=True, tag_field="type"):
    name: Annotated[Name, Meta(description="The source's name. It must be valid as one level of a topic.")]
    device: Annotated[Name | None, Meta(description="The device in its topics. Default: its name.")] = None
    namespace: Annotated[Name, Meta(description="The namespace in which it publishes.")] = DEFAULT_NAMESPACE
    every: Annotated[str, Meta(description="How often it polls, or the server reports changes.")] = "1s"
    timeout: Annotated[str, Meta(description="How long it waits for an answer.")] = "5s"

    def __post_init__(self) -> None:
        check_names(self.device or self.name, self.name)
        for key, text in (("every", self.every), ("timeout", self.timeout)):
            if duration_ms(text) < _INTERVAL_MS_MIN:
                raise ValueError(f"{key} must be at least {_INTERVAL_MS_MIN}ms")

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def every_s(self) -> float:
        return duration_ms(self.every) / 1000

    @property
    def timeout_s(self) -> float:
        return duration_ms(self.timeout) / 1000


def check_ids(signals: Iterable[SignalSettings]) -> None:
    for signal_id, count in Counter(signal.id for signal in signals).items():
        if count > 1:
            raise ValueError(f"two signals have the id {signal_id!r}; rename one")
