"""The `twins.history` block of the config file."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.core.settings import Settings, duration_ms


class HistoryConfig(Settings, frozen=True):
    retention: Annotated[
        str | None,
        Meta(description="How long an instance is kept once it is recorded, such as `90d`. Unset: for ever."),
    ] = None
    instances_per_page: Annotated[
        int, Meta(gt=0, description="An attribute with more instances than this is answered in part (206).")
    ] = 25_000
    range_unit: Annotated[
        Literal["DateTime", "date-time"],
        Meta(description="The unit in a 206's Content-Range: the specification's, or ETSI's test suite's."),
    ] = "DateTime"

    def __post_init__(self) -> None:
        if self.retention is not None and not duration_ms(self.retention):
            raise ValueError("retention must be above zero; leave it out to keep history for ever")
