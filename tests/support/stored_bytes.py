"""All that a store's files hold, as it lies there and decompressed, to search for what should be gone."""

import zlib
from pathlib import Path

import apsw
import msgspec

from headrace.twins.history.blocks import decode_block
from tests.support.postgres import shared_postgres, sql

_BLOCKS = "SELECT id, data FROM history_blocks"
_TWIN_FILES = """SELECT pg_relation_filepath(oid) FROM pg_class WHERE relkind IN ('r', 'i', 't') AND oid IN (
    SELECT unnest(ARRAY[oid, reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = oid))
    FROM pg_class WHERE relname ~ '^(twin|history)_' AND relkind = 'r')"""


def stored_bytes(server, url=None):
    """`url` is that of the server's database, if it has one."""
    url = url or server.env.get("HEADRACE_POSTGRES")
    if url is None:
        files = [path for path in server.data.rglob("*") if path.is_file()]
        db = apsw.Connection(str(server.data / "headrace.db"), flags=apsw.SQLITE_OPEN_READONLY)
        blocks = db.execute(_BLOCKS).fetchall()
        db.close()
    else:
        sql(url, "CHECKPOINT")
        [data] = {path.parent for path in Path(shared_postgres().folder).glob("**/postmaster.pid")}
        files, blocks = [data / path for (path,) in sql(url, _TWIN_FILES)], sql(url, _BLOCKS)
    raw = b"".join(path.read_bytes() for path in files)
    return raw + _inflated(raw) + b"".join(_values(*block) for block in blocks)


def _values(block_id, data):
    """A tier's block has three parts."""
    if len(msgspec.msgpack.decode(data[:-4])) == 3:
        return zlib.decompress(msgspec.msgpack.decode(data[:-4])[2])
    columns = decode_block(block_id, data)
    return repr((columns.values(), columns.shapes)).encode()


def _inflated(raw):
    """Whatever looks like the texts of a block, even in a page that no table uses."""
    found, start = [], 0
    while (start := raw.find(b"\x78\x5e", start) + 1) > 0:
        try:
            found.append(zlib.decompressobj().decompress(raw[start - 1 : start + 4096]))
        except zlib.error:
            continue
    return b"".join(found)
