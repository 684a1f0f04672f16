"""Snapshots bound the journal. Each is a replica's database, in chunks, named by a key in the bucket."""

import asyncio
import hashlib
import secrets
from functools import partial
from pathlib import Path

import msgspec

from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats

_KEY = "snapshot"


class Snapshot(msgspec.Struct):
    sequence: int  # it holds the journal through this message
    subject: str
    chunks: list[int]  # their sequences in the stream of snapshots
    sha256: str


async def newest(nats: Nats) -> tuple[Snapshot | None, int]:
    value, revision = await nats.value(_KEY + nats.broker_suffix)
    return None if value is None else msgspec.json.decode(value, type=Snapshot), revision


async def download(nats: Nats, path: Path) -> int:
    """Write the newest snapshot, if there is one, and return its sequence."""
    while (snapshot := (await newest(nats))[0]) is not None:
        if await _fetch(nats, snapshot, path):
            return snapshot.sequence
        if (await newest(nats))[0] == snapshot:
            raise StoreError(f"the snapshot in the stream {nats.snapshots} is damaged; restore the stream")
    return 0


async def upload(nats: Nats, path: Path, sequence: int) -> None:
    """Make the file the newest snapshot, and drop what that makes needless."""
    subject = f"{nats.name}.snapshot.{sequence}-{secrets.token_hex(4)}{nats.broker_suffix}"
    chunks, digest = [], hashlib.sha256()
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, nats.chunk_bytes):
            digest.update(chunk)
            stored = await nats.persist("write a snapshot", partial(nats.streams.publish, subject, chunk))
            chunks.append(stored.seq)
    value = msgspec.json.encode(Snapshot(sequence, subject, chunks, digest.hexdigest()))
    while True:
        previous, revision = await newest(nats)
        if previous is not None and previous.sequence >= sequence:
            await nats.purge(nats.snapshots, subject=subject)
            return
        if await nats.replace(_KEY + nats.broker_suffix, value, revision) is not None:
            break
    await _purge_snapshots_before(nats, sequence)
    if previous is not None:  # the journal since then stays, for replicas that lag a little
        await nats.purge(nats.journal, before=previous.sequence + 1)


async def _fetch(nats: Nats, snapshot: Snapshot, path: Path) -> bool:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for sequence in snapshot.chunks:
            chunk = await nats.message(nats.snapshots, sequence)
            chunk = chunk or await nats.message(nats.snapshots, sequence, from_leader=True)
            if chunk is None:
                return False
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest() == snapshot.sha256


async def _purge_snapshots_before(nats: Nats, sequence: int) -> None:
    """With the halves that dead owners left. A later one may be on its way, from a newer owner."""
    listing = partial(nats.streams.stream_info, nats.snapshots, subjects_filter=">")
    for subject in (await nats.persist("list the snapshots", listing)).state.subjects or ():
        through, _, *broker = subject.rpartition(".")[2].split("-")
        if "-".join(["", *broker]) == nats.broker_suffix and int(through) < sequence:
            await nats.purge(nats.snapshots, subject=subject)
