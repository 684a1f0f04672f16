"""The settings of the `sparkplug` and `sparkplugCommand` stages."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.core.settings import Settings, duration_ms
from headrace.routes.items.paths import Path
from headrace.routes.sparkplug.commands import CommandStage, DataType
from headrace.routes.sparkplug.stage import SparkplugStage
from headrace.routes.stage import Stage, StageContext


class SparkplugConfig(Settings, frozen=True):
    """Decode Sparkplug B, and send one signal update for each metric. It is the first stage."""

    rebirth: Annotated[
        Literal["never", "onUnknown", "onGap"],
        Meta(
            description="When to ask a node for its births: for data without a birth, or also for a gap in "
            "`seq`."
        ),
    ] = "never"
    rebirth_interval: Annotated[str, Meta(description="The least time between requests to one node.")] = "10s"

    def __post_init__(self) -> None:
        duration_ms(self.rebirth_interval)

    def build(self, context: StageContext) -> Stage:
        return SparkplugStage(context, self.rebirth, duration_ms(self.rebirth_interval))


class SparkplugCommandConfig(Settings, frozen=True):
    """Encode metrics as the payload of a Sparkplug B NCMD or DCMD. It is the last stage."""

    metrics: Annotated[str, Meta(description="Key path of an object of metric names and values.")] = "body"
    types: Annotated[
        dict[str, DataType],
        Meta(description="A data type for each metric. Default: its birth's, or else by its value."),
    ] = {}

    def __post_init__(self) -> None:
        Path(self.metrics)

    def build(self, context: StageContext) -> Stage:
        return CommandStage(context, Path(self.metrics), self.types)
