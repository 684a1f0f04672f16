"""The `twins.history` block of the config file."""

from typing import Annotated, Final, Literal

from msgspec import Meta

from headrace.core.settings import Settings, duration_ms

_DAY_MS: Final = 86_400_000


class TierConfig(Settings, frozen=True):
    """Buckets that stand for older samples."""

    bucket: Annotated[str, Meta(description="Their length, such as `1h`. It must divide a day.")]
    keep: Annotated[
        str | None,
        Meta(
            description="The age, such as `3650d`, at which they move to the next tier or are dropped. "
            "Unset: never."
        ),
    ] = None

    def __post_init__(self) -> None:
        width_ms = duration_ms(self.bucket)
        if width_ms < 1000 or _DAY_MS % width_ms:
            raise ValueError(f"bucket: {self.bucket} must be 1s or longer, and divide a day")


class RetentionRule(Settings, frozen=True):
    """How long some series are kept. Ages count from `observedAt`."""

    namespace: Annotated[
        str | None, Meta(description="The namespace that the rule applies to. Unset: all namespaces.")
    ] = None
    type: Annotated[str | None, Meta(description="An entity type. Unset: all types.")] = None
    attribute: Annotated[
        str | None, Meta(description="An attribute, or a signal's id. Unset: all attributes.")
    ] = None
    raw: Annotated[
        str | None,
        Meta(description="The age at which samples move to the first tier, or are dropped. Unset: never."),
    ] = None
    tiers: Annotated[
        list[TierConfig],
        Meta(
            max_length=8,
            description="The tiers, in order. Each has longer buckets than the last, and is kept longer.",
        ),
    ] = []

    def __post_init__(self) -> None:
        if "" in (self.namespace, self.type, self.attribute):
            raise ValueError("namespace, type and attribute cannot be empty; leave one out to fit all")
        if self.raw is not None and not duration_ms(self.raw):
            raise ValueError("raw must be above zero; leave it out to keep samples for ever")
        keep, bucket = self.raw, None
        for tier in self.tiers:
            if keep is None:
                missing = "`raw`" if bucket is None else f"a `keep` on the tier of {bucket}"
                raise ValueError(f"nothing reaches the tier of {tier.bucket} without {missing}")
            if tier.keep is not None and duration_ms(tier.keep) <= duration_ms(keep):
                raise ValueError(f"the tier of {tier.bucket} must be kept for longer than {keep}")
            times, rest = (2, 0) if bucket is None else divmod(duration_ms(tier.bucket), duration_ms(bucket))
            if rest or times < 2:
                raise ValueError(f"bucket: {tier.bucket} must be a multiple of the {bucket} before it")
            keep, bucket = tier.keep, tier.bucket


class HistoryConfig(Settings, frozen=True):
    retention: Annotated[
        str | None,
        Meta(description="How long an instance is kept once it is recorded, such as `90d`. Unset: for ever."),
    ] = None
    rules: Annotated[
        list[RetentionRule],
        Meta(description="Retention by type or attribute, in tiers. A series follows the first that fits."),
    ] = []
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
        if self.retention is not None and self.rules:
            raise ValueError(
                f"retention would drop what rules keep; write it as a last rule, {{raw: {self.retention}}}"
            )
