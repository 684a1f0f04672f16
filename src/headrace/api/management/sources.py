"""Where readings are fetched from: OPC UA servers and Modbus devices."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta

from headrace.api.management.definitions import Definitions, Owner
from headrace.api.management.figures import Sample
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.persistence.versioned_records import Version
from headrace.core.stalls import Stalls
from headrace.sources.driver import WriteFailed
from headrace.sources.service import RunningSource, Sources
from headrace.sources.signal_updates import topic_prefix
from headrace.wires.http.errors import HttpError


class SourceRow(View):
    """`faults` has the cause for the first hundred of the `failingSignals`. `writable` are the set-points."""

    name: str
    type: str
    device: str
    remote: str
    connected: bool
    last_error: str | None
    signals: int
    failing_signals: int
    faults: dict[str, str]
    readings: int
    missed: int
    writable: list[str]
    owner: Owner = "file"
    version: int | None = None
    fault: str | None = None  # why a stored source does not run


class SetPoint(Input):
    signal: str
    value: Annotated[Any, Meta(description="In the signal's own units, as it is read.")]


def add_sources(api: ManagementApi, sources: Sources, definitions: Definitions) -> None:
    def rows(call: ManagementCall) -> list[SourceRow]:
        found = [_row(each) for each in sources.running.values() if each.config.namespace == call.namespace]
        for row in found:
            row.version = definitions.running_version(call.namespace, row.name)
            row.owner = "file" if row.version is None else "store"
        return found + [_stopped_row(*each) for each in definitions.faulty(call.namespace)]

    @api.route("GET", "/sources")
    async def list_sources(call: ManagementCall, query: Listing) -> Page[SourceRow]:
        """The OPC UA and Modbus sources, and why any of them cannot be read."""
        return page(rows(call), query, "name")

    @api.route("GET", "/sources/{name}")
    async def get_source(call: ManagementCall, name: str) -> SourceRow:
        """One source."""
        if (found := next((row for row in rows(call) if row.name == name), None)) is None:
            raise HttpError(404, f"there is no source {shown(name)}")
        return found

    @api.route("POST", "/sources/{name}/write", needs="write")
    async def write_set_point(call: ManagementCall, name: str, body: SetPoint) -> None:
        """Write a value to a writable signal, once. It answers when the device has taken it.

        It also needs the right to write the topic `ecv1/<device>/<type>/<name>/cmd/write`.
        """
        source = sources.running.get(name)
        if source is None or source.config.namespace != call.namespace:
            raise HttpError(404, f"there is no source {shown(name)}")
        config = source.config
        topic = topic_prefix(config.device or name, config.kind, name).removesuffix("data/") + "cmd/write"
        call.require("write", "topic", topic)
        call.audit_detail = shown(f"{body.signal} = {body.value}")
        if not any(signal.id == body.signal and signal.writable for signal in config.signals):
            raise HttpError(
                403, f"{shown(body.signal)} is not among the source's signals with `writable: true`"
            )
        try:
            await sources.write(source, body.signal, body.value)
        except ValueError as error:
            raise HttpError(400, f"{shown(body.signal)} was not written: {error}") from None
        except WriteFailed as error:
            raise HttpError(502, f"{shown(body.signal)}: {error}") from None


def source_samples(sources: Sources, stalls: Stalls) -> Iterator[Sample]:
    for name, source in sources.running.items():
        yield "source_connected", (name,), int(source.status.connected)
        yield "link_stalled", ("source", name), int(name in stalls.stalled("source"))
        yield "source_failing_signals", (name,), source.status.fault_count
        yield "source_readings_total", (name,), source.published
        yield "source_missed_total", (name,), source.status.missed


def _stopped_row(version: Version, fault: str) -> SourceRow:
    document, name = version.document(), version.name
    remote, device = document.get("url") or document["host"], document.get("device") or name
    row = SourceRow(name, document["type"], device, remote, False, fault, 0, 0, {}, 0, 0, [])
    row.owner, row.version, row.fault = "store", version.number, fault
    return row


def _row(source: RunningSource) -> SourceRow:
    config, status = source.config, source.status
    return SourceRow(
        config.name,
        config.kind,
        config.device or config.name,
        config.remote,
        status.connected,
        status.error,
        status.signals,
        status.fault_count,
        status.faults,
        source.published,
        status.missed,
        [signal.id for signal in config.signals if signal.writable],
    )
