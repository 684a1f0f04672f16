"""Connections of every wire, and MQTT's sessions."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from headrace.api.management.framework import ManagementApi, ManagementCall, View, shown
from headrace.api.management.paging import Listing, Page, page
from headrace.wires.http.errors import HttpError
from headrace.wires.http.session import CONSOLE_CLIENT
from headrace.wires.mqtt.codes import ADMINISTRATIVE_ACTION
from headrace.wires.mqtt.service import MqttService
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.tcp import Listener, TcpConnection


class ConnectionListing(Listing):
    console: Annotated[bool, Meta(description="Also the sockets of browsers that show the console.")] = True


class ConnectionRow(View):
    id: str
    protocol: str
    peer: str
    user: str
    client: str
    bytes_sent: int
    congested: bool
    details: dict[str, Any]


class SessionRow(View):
    client: str
    user: str
    connected: bool
    expiry_seconds: int
    subscriptions: dict[str, int]
    queued: int
    in_flight: int


def add_connections(api: ManagementApi, listeners: Mapping[str, Listener]) -> None:
    def connections(call: ManagementCall) -> Iterator[tuple[TcpConnection, ConnectionRow]]:
        for wire, listener in listeners.items():
            for connection in listener.connections:
                details, link = connection.session.describe(), connection.link
                if (details.pop("namespace") or call.request.namespace) == call.namespace:
                    protocol, user, client = (str(details.pop(key)) for key in ("protocol", "user", "client"))
                    key = f"{wire}-{link.peer}"
                    row = ConnectionRow(
                        key, protocol, link.peer, user, client, link.bytes_sent, link.congested, details
                    )
                    yield connection, row

    @api.route("GET", "/connections")
    async def list_connections(call: ManagementCall, query: ConnectionListing) -> Page[ConnectionRow]:
        """The open connections. Unless they are sorted, those of plain HTTP come last."""
        rows = (
            row
            for _, row in connections(call)
            if query.console or (row.protocol, row.client) != ("http", CONSOLE_CLIENT)
        )
        return page(rows, query, "id", "client", "user", order=lambda row: (row.protocol == "http", row.id))

    @api.route("DELETE", "/connections/{key}", needs="write")
    async def close_connection(call: ManagementCall, key: str) -> None:
        """Close a connection."""
        connection = next((each for each, row in connections(call) if row.id == key), None)
        if connection is None:
            raise HttpError(404, f"there is no connection {shown(key)}")
        connection.session.stop("an operator closed the connection")


def add_sessions(api: ManagementApi, mqtt: MqttService) -> None:
    def sessions(call: ManagementCall) -> dict[str, MqttSession]:
        return mqtt.by_namespace[call.namespace].by_client if call.namespace in mqtt.by_namespace else {}

    @api.route("GET", "/sessions")
    async def list_sessions(call: ManagementCall, query: Listing) -> Page[SessionRow]:
        """The MQTT sessions, with or without a connection."""
        rows = (msgspec.convert(session.describe(), SessionRow) for session in sessions(call).values())
        return page(rows, query, "client", "user")

    @api.route("DELETE", "/sessions/{client}", needs="write")
    async def end_session(call: ManagementCall, client: str) -> None:
        """End a session, with its connection, its subscriptions and what waits for it."""
        session = sessions(call).get(client)
        if session is None:
            raise HttpError(404, f"there is no session {shown(client)}")
        if session.outbox.writer is not None:
            session.outbox.writer.disconnect(ADMINISTRATIVE_ACTION, "an operator ended the session")
        if client in sessions(call):
            session.end()
