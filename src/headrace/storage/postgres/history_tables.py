"""History's tables in PostgreSQL: a row for each entity, a row for each block, and a shard's state."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Final

from headrace.storage.history_sql import SqlReader, WriteMany, write_blocks
from headrace.storage.postgres.values import KEY_PREFIX_BYTES, decoded, digest_of, key_of
from headrace.twins.history.store import EntityHistory, Update, decode_entity, decode_state, encode_record

Query = Callable[[str, Sequence[Any]], Iterable[Any]]

_PUT_ENTITY: Final = """INSERT INTO history_entities VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (namespace_key, key) DO UPDATE SET types = $4, record = $5, shard = $6"""
_DELETE_ENTITY: Final = "DELETE FROM history_entities WHERE namespace_key = $1 AND key = $2"


def write_update(write_many: WriteMany, shard: int, update: Update) -> None:
    for (namespace, entity_id), record in update.entities.items():
        keys = key_of(namespace), key_of(entity_id)
        if record is None:
            write_many(_DELETE_ENTITY, [keys])
        else:
            types = list(map(digest_of, record.types))
            write_many(_PUT_ENTITY, [(*keys, namespace, types, encode_record(record), shard)])
    write_blocks(write_many, shard, update)


class PostgresHistoryReader(SqlReader):
    # OFFSET keeps the subquery apart, so that each value is one look into an index.
    _FOR_EACH = """unnest($1::bigint[]) AS wanted (value),
        LATERAL (SELECT * FROM history_blocks WHERE {condition} OFFSET 0) AS history_blocks"""

    def __init__(self, fetch: Query, stream: Query, shard: int | None, check: Callable[[], None]) -> None:
        """With no shard it finds the entities of all of them. A series is found by its key in any case."""
        super().__init__(shard or 0, check)
        self._is_own = "true" if shard is None else f"shard = {shard:d}"
        self._fetched = fetch
        self._streamed = stream

    def entities(
        self,
        namespace: str,
        ids: Collection[str] | None,
        types: Collection[str],
        after: str,
        descending: bool,
    ) -> Iterator[EntityHistory]:
        order = f"ORDER BY key {'DESC' if descending else 'ASC'}"
        if ids is None:
            sql = f"""SELECT key, record FROM history_entities WHERE namespace_key = $1 AND key >= $2
                AND {self._is_own} AND ($3::bytea[] IS NULL OR types && $3) {order}"""
            first_key, digests = key_of(after)[:KEY_PREFIX_BYTES], list(map(digest_of, types)) or None
            rows = self._stream(sql, (key_of(namespace), first_key, digests))
        else:
            sql = f"""SELECT key, record FROM unnest($2::bytea[]) AS wanted, LATERAL (
                SELECT * FROM history_entities WHERE namespace_key = $1 AND key = wanted OFFSET 0
            ) AS found WHERE {self._is_own} {order}"""
            rows = self._fetch(sql, (key_of(namespace), list(map(key_of, set(ids)))))
        # Long ids that start alike are together, but in the order of their digests.
        for _, alike in groupby(rows, lambda row: row[0][:KEY_PREFIX_BYTES]):
            found = [record for _, data in alike if (record := decode_entity(data)).id > after]
            yield from sorted(found, key=lambda record: record.id, reverse=descending)

    def entities_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, EntityHistory]]:
        sql = f"""SELECT namespace, record FROM history_entities WHERE (namespace_key, key) > ($1, $2)
            AND {self._is_own} ORDER BY namespace_key, key LIMIT $3"""
        rows = self._fetch(sql, (key_of(namespace), key_of(entity_id), limit))
        return [(decoded(name), decode_entity(data)) for name, data in rows]

    def flushed_offsets(self) -> dict[int, int]:
        """`ShardState.flushed_before` of each shard that has flushed."""
        rows = self._fetch("SELECT shard, state FROM history_state", ())
        return {shard: decode_state(state).flushed_before for shard, state in rows}

    def _fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        return list(self._fetched(sql, parameters))

    def _stream(self, sql: str, parameters: Sequence[Any]) -> Iterable[Any]:
        return self._streamed(sql, parameters)
