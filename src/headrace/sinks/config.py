"""The `streams` block of the config file."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, field

from headrace.core.settings import DEFAULT_NAMESPACE, Settings
from headrace.routes.items.paths import parse_steps

PARTITION_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "yyyy-MM-dd": "%Y-%m-%d"}

_COLUMN_NAME_IN_AVRO = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_UNUSED = "Accepted for compatibility, and without effect: "

PayloadFormat = Annotated[
    Literal["json", "protobuf", "raw"], Meta(description="How a record is encoded; `raw` leaves it as it is.")
]


class Column(Settings, frozen=True):
    """One column of a declared layout."""

    name: Annotated[str, Meta(min_length=1, description="The column's name.")]
    path: Annotated[str, Meta(min_length=1, description="Key path of its value, from the envelope's root.")]
    type: Annotated[
        Literal["string", "long", "double", "bool", "json"],
        Meta(description="The column's type. A missing value, or one of another type, gives null."),
    ] = "string"


class Rows(Settings, frozen=True):
    """A layout of your own, in place of one row per sample."""

    columns: Annotated[list[Column], Meta(min_length=1, description="The columns, in order.")]
    explode: Annotated[str | None, Meta(description="Path of an array that gives one row per element.")] = (
        None
    )

    def __post_init__(self) -> None:
        for path in filter(None, (self.explode, *(column.path for column in self.columns))):
            parse_steps(path)
        names = [column.name for column in self.columns]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two columns are named {name!r}; rename one")


class FileSink(Settings, frozen=True, tag_field="type", tag="file"):
    """Write Parquet or Avro files, each record exactly once."""

    dir: Annotated[
        str,
        Meta(min_length=1, description="The folder of the files. A relative one is inside the data folder."),
    ]
    format: Annotated[Literal["parquet", "avro"], Meta(description="The file format.")] = "parquet"
    mode: Annotated[
        Literal["rows", "raw"],
        Meta(description="`rows` makes typed columns; `raw` keeps each payload whole."),
    ] = "rows"
    rows: Annotated[Rows | None, Meta(description="Columns of your own choice.")] = None
    extra_columns: Annotated[
        bool, Meta(description="Add the device, the window's bounds and each reducer to the default rows.")
    ] = True
    partition_by: Annotated[
        str, Meta(description="Subfolder, with `{yyyy}`, `{MM}`, `{dd}`, `{HH}` or `{yyyy-MM-dd}` in UTC.")
    ] = ""
    partition_time: Annotated[
        Literal["reading", "opening"],
        Meta(description="The time in `partitionBy`: each row's own, or that at which its file is opened."),
    ] = "reading"
    max_file_bytes: Annotated[int, Meta(gt=0, description="Close a file once it is this large.")] = 128 << 20
    roll_every_secs: Annotated[int, Meta(ge=0, description="Close a file at this age; 0 means never.")] = 600
    max_files: Annotated[int, Meta(ge=0, description="How many closed files to keep; 0 means all.")] = 0
    on_full: Annotated[
        Literal["dropOldest", "stop"],
        Meta(description="At `maxFiles`, delete the oldest file, or wait until one is taken away."),
    ] = "dropOldest"
    compression: Annotated[
        Literal["none", "snappy", "zstd", "gzip"],
        Meta(description="How the files are compressed. For Avro, `gzip` means deflate."),
    ] = "snappy"

    def __post_init__(self) -> None:
        partition = PurePosixPath(self.partition_by)
        if partition.is_absolute() or ".." in partition.parts:
            raise ValueError(f"partitionBy {self.partition_by!r} leaves dir; write a plain subfolder")
        if "\0" in self.dir + self.partition_by:
            raise ValueError("a folder's name cannot hold a NUL character")
        if self.rows is not None and self.mode == "raw":
            raise ValueError("mode raw has fixed columns; remove rows, or set mode to rows")
        if self.rows is not None and self.format == "avro":
            for column in self.rows.columns:
                if not _COLUMN_NAME_IN_AVRO.fullmatch(column.name):
                    raise ValueError(f"Avro cannot name a column {column.name!r}; use letters, digits and _")


class KafkaSink(Settings, frozen=True, tag_field="type", tag="kafka"):
    """Produce to a Kafka topic, at least once. Needs the `kafka` extra."""

    bootstrap_servers: Annotated[
        str, Meta(min_length=1, description="The Kafka brokers, each as `host:port`, separated by commas.")
    ]
    topic: Annotated[str, Meta(min_length=1, description="The Kafka topic.")]
    properties: Annotated[dict[str, str], Meta(description="Further librdkafka settings.")] = field(
        default_factory=dict
    )
    payload_format: PayloadFormat = "json"


class KinesisSink(Settings, frozen=True, tag_field="type", tag="kinesis"):
    """Put records on a Kinesis data stream, at least once. Needs the `kinesis` extra."""

    stream_name: Annotated[str, Meta(min_length=1, description="The Kinesis stream.")]
    region: Annotated[
        str | None, Meta(description="The AWS region. By default it is the one that the AWS SDK finds.")
    ] = None
    endpoint_url: Annotated[str | None, Meta(description="An endpoint to use in place of the region's.")] = (
        None
    )
    payload_format: PayloadFormat = "json"
    strict_order: Annotated[
        bool,
        Meta(
            description="Send a key's next record only once its last was accepted. This is slow if there "
            "are few keys."
        ),
    ] = False

    def __post_init__(self) -> None:
        if self.endpoint_url is not None and not self.endpoint_url.startswith(("http://", "https://")):
            raise ValueError("endpointUrl starts with https:// or http://")


class Buffer(Settings, frozen=True):
    """Where records wait for the sink."""

    type: Annotated[Literal["disk", "memory"], Meta(description=_UNUSED + "every buffer is on disk.")] = (
        "disk"
    )
    max_disk_bytes: Annotated[int, Meta(gt=0, description="The most payload bytes that may wait.")] = 1 << 30
    on_full: Annotated[
        Literal["block", "dropOldest", "rejectNew"],
        Meta(
            description="Whether a full buffer holds routes back, drops its oldest records, or refuses new "
            "ones."
        ),
    ] = "block"
    max_age_secs: Annotated[int, Meta(ge=0, description="Drop records this old; 0 means never.")] = 0
    path: Annotated[str | None, Meta(description=_UNUSED + "records wait in the server's store.")] = None
    segment_bytes: Annotated[int | None, Meta(description=_UNUSED + "the store has no segments.")] = None
    fsync: Annotated[
        Literal["perBatch", "interval", "always"] | None, Meta(description=_UNUSED + "each commit is synced.")
    ] = None
    fsync_interval_ms: Annotated[int | None, Meta(description=_UNUSED + "each commit is synced.")] = None
    max_buffered_records: Annotated[int | None, Meta(description=_UNUSED + "each commit is synced.")] = None


class Batch(Settings, frozen=True):
    """How much is handed to the sink at once."""

    max_records: Annotated[int, Meta(gt=0, description="The most records in a batch.")] = 5000
    max_bytes: Annotated[int, Meta(gt=0, description="The most payload bytes in a batch.")] = 4 << 20
    max_latency_ms: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="How long a record waits for its batch to fill. Unset: 10000 for files, else 50."),
    ] = None
    compression: Annotated[
        Literal["none", "zstd"], Meta(description="Compression of Kafka batches; other sinks ignore it.")
    ] = "none"


class Delivery(Settings, frozen=True):
    """What happens when the sink fails."""

    max_retries: Annotated[
        int,
        Meta(
            ge=-1,
            description="How often Kafka or Kinesis is tried again before a record is a dead letter; -1 "
            "means no limit.",
        ),
    ] = -1
    backoff_base_ms: Annotated[
        int, Meta(gt=0, description="The wait after the first failure. It doubles each time, with jitter.")
    ] = 50
    backoff_max_ms: Annotated[int, Meta(gt=0, description="The longest wait between attempts.")] = 30_000
    poll_interval_ms: Annotated[int | None, Meta(description=_UNUSED + "a new record wakes the sink.")] = None


class StreamConfig(Settings, frozen=True):
    """A stream, and the sink that it feeds. Routes reach it with `target: stream:<name>`."""

    name: Annotated[str, Meta(min_length=1, max_length=200, description="The stream's name.")]
    sink: Annotated[FileSink | KafkaSink | KinesisSink, Meta(description="Where the records go.")]
    namespace: Annotated[str, Meta(description="The stream's namespace.")] = DEFAULT_NAMESPACE
    source: Annotated[
        str | None,
        Meta(description="Read this broker stream. It keeps what the sink needs, within `buffer`."),
    ] = None
    buffer: Annotated[Buffer, Meta(description="Where records wait.")] = field(default_factory=Buffer)
    batch: Annotated[Batch, Meta(description="How much is sent at once.")] = field(default_factory=Batch)
    delivery: Annotated[Delivery, Meta(description="How failed sends are retried.")] = field(
        default_factory=Delivery
    )

    @property
    def stream_name(self) -> str:
        """The broker stream that the sink reads, and that routes append to."""
        return self.source or self.name

    @property
    def holds_source(self) -> bool:
        """Whether the source keeps, past its own retention, what this sink has not delivered."""
        return self.source is not None and self.buffer.on_full == "block"

    @property
    def batch_latency_ms(self) -> int:
        if self.batch.max_latency_ms is not None:
            return self.batch.max_latency_ms
        # Nobody can read an open file, so a short wait would only make its row groups small.
        return 10_000 if isinstance(self.sink, FileSink) else 50
