"""The tables of format 1 that later ones build on. A new database has these, and takes every step."""

from typing import Final

from headrace.broker.persistence.journal import NEVER

# A `key` is made by `values.key_of` or `values.digest_of`, and stands for text of any length.
# An index's `IS NOT NULL` keeps it from statements that do not name that column: while a table is
# small, the planner would as soon scan all of it as use the primary key, and the plan would stay.
TABLES: Final = f"""
CREATE TABLE units (unit serial PRIMARY KEY, name text NOT NULL UNIQUE, epoch bigint NOT NULL, cluster text);

CREATE TABLE broker_records (
    unit integer, key bytea, namespace bytea NOT NULL, kind bytea NOT NULL, name bytea NOT NULL,
    value bytea NOT NULL, PRIMARY KEY (unit, key)
);
CREATE TABLE broker_pages (
    unit integer, log bigint, first bigint, count bigint NOT NULL, size bigint NOT NULL,
    due_ms bigint NOT NULL, states bytea NOT NULL, messages bytea NOT NULL, PRIMARY KEY (unit, log, first)
);
CREATE INDEX broker_pages_due ON broker_pages (unit, log, due_ms, first) WHERE due_ms < {NEVER};
ALTER TABLE broker_pages ALTER messages SET STORAGE EXTERNAL;

CREATE TABLE route_definitions (
    unit integer, key bytea, position bigserial, route bytea NOT NULL, definition bytea NOT NULL,
    PRIMARY KEY (unit, key)
);
CREATE TABLE route_state (
    unit integer, route bytea, name bytea, position bigint, batch bytea NOT NULL,
    PRIMARY KEY (unit, route, name, position)
);
ALTER TABLE route_state ALTER batch SET STORAGE EXTERNAL;

CREATE TABLE sink_parts (
    unit integer, number bigint, sink bytea NOT NULL, state integer NOT NULL, paths bytea NOT NULL,
    first_offset bigint NOT NULL, end_offset bigint, PRIMARY KEY (unit, number)
);
CREATE INDEX sink_parts_by_state ON sink_parts (unit, state) WHERE state IS NOT NULL;

CREATE TABLE twin_entities (
    entity bigint PRIMARY KEY, namespace_key bytea NOT NULL, key bytea NOT NULL,
    namespace bytea NOT NULL, id bytea NOT NULL, due bigint, body bytea NOT NULL
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX twin_entities_by_id ON twin_entities (key);
CREATE INDEX twin_entities_by_namespace ON twin_entities (namespace_key, entity)
    WHERE namespace_key IS NOT NULL;
CREATE INDEX twin_entities_by_due ON twin_entities (due) WHERE due IS NOT NULL;

CREATE TABLE twin_documents (
    kind text, key bytea, position bigserial, namespace bytea NOT NULL, id bytea NOT NULL,
    body bytea NOT NULL, PRIMARY KEY (kind, key)
);
CREATE TABLE twin_notifications (
    position bigserial PRIMARY KEY, key bytea NOT NULL, subscription bytea NOT NULL, id bytea NOT NULL,
    at_ms bigint NOT NULL, reason bytea NOT NULL, data bytea NOT NULL
);
CREATE INDEX twin_notifications_order ON twin_notifications (key, position) WHERE key IS NOT NULL;

CREATE TABLE twin_journal (
    first bigint NOT NULL, next bigint PRIMARY KEY, at bigint NOT NULL, position bigint NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE twin_journal ALTER data SET STORAGE EXTERNAL;
CREATE TABLE twin_journal_mark (id integer PRIMARY KEY CHECK (id = 0), folded_before bigint NOT NULL);
INSERT INTO twin_journal_mark VALUES (0, 0);
CREATE TABLE twin_journal_sources (
    number bigint PRIMARY KEY, added_at bigint NOT NULL, source bytea NOT NULL
);

CREATE TABLE history_entities (
    namespace_key bytea, key bytea, namespace bytea NOT NULL, types bytea[] NOT NULL,
    evolution bytea NOT NULL, PRIMARY KEY (namespace_key, key)
) WITH (fillfactor = 70);
CREATE TABLE history_dropped_series (series bigint PRIMARY KEY);
CREATE TABLE history_chunks (
    written bigint PRIMARY KEY, series bigint NOT NULL, first_number bigint NOT NULL, count integer NOT NULL,
    time_min bigint NOT NULL, time_max bigint NOT NULL, stamp_min bigint NOT NULL, stamp_max bigint NOT NULL,
    data bytea NOT NULL,
    is_observed boolean, is_whole boolean, times bigint[], stamps bigint[], numbers double precision[]
) PARTITION BY RANGE (written);
CREATE INDEX ON history_chunks (series, time_min);
CREATE INDEX ON history_chunks (series, time_max);
CREATE TABLE history_partitions (low bigint PRIMARY KEY, high bigint NOT NULL);

-- Attaching, unlike creating in place, waits for no reader.
CREATE PROCEDURE add_history_partition(low bigint, high bigint) LANGUAGE plpgsql AS $$
DECLARE name text := 'history_chunks_' || low;
BEGIN
    EXECUTE format('CREATE TABLE %I (LIKE history_chunks)', name);
    EXECUTE format(
        'ALTER TABLE history_chunks ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)', name, low, high
    );
    INSERT INTO history_partitions VALUES (low, high);
END $$;
-- Dropping does wait, so it gives up and is tried again later.
CREATE PROCEDURE drop_history_partition(start bigint) LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    EXECUTE format('DROP TABLE %I', 'history_chunks_' || start);
    DELETE FROM history_partitions WHERE low = start;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR dependent_objects_still_exist THEN NULL;
END $$;
"""
