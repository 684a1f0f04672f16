"""The settings of a cluster's nodes."""

import socket
from typing import Annotated, Literal

from msgspec import Meta

from headrace.core.settings import Settings

Role = Literal["wires", "routes", "twins"]
ROLES: tuple[Role, ...] = ("wires", "routes", "twins")
BROKERS_MAX = 8


def url_list(urls: str | None) -> list[str]:
    return [url.strip() for url in (urls or "").split(",") if url.strip()]


class ClusterConfig(Settings, frozen=True):
    name: Annotated[
        str,
        Meta(
            pattern=r"^[A-Za-z0-9_-]{1,64}$",
            description="The cluster's name, which is the prefix of its subjects and streams in NATS.",
        ),
    ] = "headrace"
    node: Annotated[
        Annotated[str, Meta(min_length=1, max_length=128)] | None,
        Meta(description="This node's name, for operators. Default: the host's."),
    ] = None
    roles: Annotated[tuple[Role, ...], Meta(min_length=1, description="The jobs that this node may do.")] = (
        ROLES
    )
    shared_folder: Annotated[
        str | None, Meta(description="A folder that all wires nodes share. A file sink's `dir` starts here.")
    ] = None
    partitions: Annotated[
        int,
        Meta(
            ge=1,
            le=64,
            description="The number of partitions for routes and twins. It is fixed at the first start.",
        ),
    ] = 12
    brokers: Annotated[
        int,
        Meta(
            ge=1,
            le=BROKERS_MAX,
            description="The number of brokers that share the namespaces. It is fixed at the first start.",
        ),
    ] = 4
    replicas: Annotated[
        int,
        Meta(
            ge=1,
            le=5,
            description="The number of copies of the journal in JetStream. It is fixed at the first start.",
        ),
    ] = 3
    lease_secs: Annotated[
        float,
        Meta(
            ge=1,
            le=600,
            description="When a node has been silent for this long, its work goes to the others.",
        ),
    ] = 5
    snapshot_after_mib: Annotated[
        float, Meta(gt=0, description="The least that the journal grows between two snapshots.")
    ] = 64
    nats_monitor: Annotated[
        str | None,
        Meta(description="The monitoring URL of each NATS server, between commas, to check that it syncs."),
    ] = None
    nats_system: Annotated[
        str | None,
        Meta(description="In place of `natsMonitor`: NATS URLs with a user of its system account."),
    ] = None
    allow_unsynced: Annotated[
        bool, Meta(description="Start on a NATS that may not sync. A power cut can then lose messages.")
    ] = False
    convert_database: Annotated[
        bool,
        Meta(description="Take over the twins of a single server's database, which no server can use again."),
    ] = False

    def node_name(self) -> str:
        return self.node or socket.gethostname()
