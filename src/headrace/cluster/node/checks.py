"""What a node refuses to start with, since its workers would fail on it later and out of sight."""

from pathlib import Path

from headrace.config.cluster import ClusterConfig, url_list
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.clock import ManualClock
from headrace.core.settings import ConfigError
from headrace.routes.plan import plan_routes
from headrace.server.access import exposed_wire
from headrace.server.routes import destinations
from headrace.sinks.config import FileSink
from headrace.sources.service import checked_sources


def check_node(loaded: Loaded) -> None:
    config = loaded.config
    try:
        if config.postgres is None and config.cluster.roles != ("wires",):
            raise ConfigError(
                "postgres", "a cluster keeps routes and twins in PostgreSQL; add --postgres URL"
            )
        _check_guarded(config)
        check_files(config)
        if "wires" in config.cluster.roles:
            checked_sources(config.sources, loaded.folder)
        bridges = [bridge.name for bridge in config.bridges]
        plan_routes(config, loaded.folder, ManualClock(), destinations(config, bridges))
        _check_sync_can_be_seen(config.cluster)
    except ConfigError as error:
        raise loaded.locate(error) from None


def check_files(config: Config) -> None:
    for index, stream in enumerate(config.streams):
        is_local = isinstance(stream.sink, FileSink) and not Path(stream.sink.dir).is_absolute()
        if is_local and config.cluster.shared_folder is None:
            raise ConfigError(
                f"streams[{index}].sink.dir",
                "whichever node runs the broker writes these files, and another finishes them after a crash; "
                "set cluster.sharedFolder to a folder that all wires nodes share",
            )


def has_logins(config: Config) -> bool:
    """A front cannot see the stored users, so only those of the file count."""
    return bool(config.access.users or config.access.oidc or config.access.certificate_roles)


def _check_guarded(config: Config) -> None:
    is_guarded = has_logins(config) or config.access.allow_anonymous
    if not is_guarded and (wire := exposed_wire(config)) is not None:
        raise ConfigError(
            f"{wire}.listen",
            "it is reachable from other machines, and the config has no users. Put an admin in "
            "`access.users` on every node, or set `access.allowAnonymous` to let anyone do anything",
        )


def _check_sync_can_be_seen(cluster: ClusterConfig) -> None:
    monitors = url_list(cluster.nats_monitor)
    if not (monitors or url_list(cluster.nats_system) or cluster.allow_unsynced):
        raise ConfigError(
            "--nats-monitor",
            "a node checks that NATS syncs before it answers. Name each server's monitoring port, as in "
            "http://n1:8222,http://n2:8222, or give --nats-system; if replication alone is enough, "
            "say --allow-unsynced",
        )
    if not all(url.startswith(("http://", "https://")) for url in monitors):
        raise ConfigError("--nats-monitor", "expected URLs such as http://n1:8222, between commas")
