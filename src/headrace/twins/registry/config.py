"""The `federation` block of the twins' settings."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.core.settings import Settings, duration_ms


class FederationConfig(Settings, frozen=True):
    """How registered context sources are used, and how this broker makes itself known."""

    alias: Annotated[
        str | None,
        Meta(description="This broker's name in `Via` headers. Unset: a random one, kept with the data."),
    ] = None
    timeout: Annotated[
        str, Meta(description="How long a source has to answer, unless its registration says.")
    ] = "5s"
    split_entities: Annotated[
        bool, Meta(description="Join an entity's parts before filtering it, unless a request says otherwise.")
    ] = False
    response_bytes_max: Annotated[int, Meta(gt=0, description="The longest answer from a source.")] = 16 << 20
    page_size: Annotated[
        int, Meta(gt=0, description="How many entities are asked of a source in one request.")
    ] = 100
    entities_max: Annotated[
        int, Meta(gt=0, description="The most entities that are taken from one source to answer one query.")
    ] = 10_000
    forward_legacy_writes: Annotated[
        bool,
        Meta(description="Send updates to registrations that say `properties` and name no operations."),
    ] = False
    register_entities: Annotated[
        Literal["off", "local", "parent"],
        Meta(description="The registry in which new entities are registered."),
    ] = "off"
    parent_url: Annotated[str | None, Meta(description="The broker that `parent` means.")] = None
    parent_headers: Annotated[
        dict[str, str], Meta(description="Headers for the parent, such as `Authorization`.")
    ] = field(default_factory=dict)

    def __post_init__(self) -> None:
        duration_ms(self.timeout)
        if self.alias is not None and not re.fullmatch(r"[\w.-]+", self.alias, re.ASCII):
            raise ValueError("alias may hold only letters, digits, _, . and -")
        if self.register_entities == "parent" and not re.match(r"https?://.", self.parent_url or ""):
            raise ValueError("registerEntities: parent needs parentUrl, such as http://broker:9090")
