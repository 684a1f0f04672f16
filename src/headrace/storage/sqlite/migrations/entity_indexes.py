"""Format 2 stores no indexes of types, values or places: queries read columns that are kept in memory."""

from typing import Final

import apsw

from headrace.storage.progress import Progress

_TABLES: Final = ("twin_keys", "twin_types", "twin_places", "twin_census", "twin_names")


def drop_entity_indexes(db: apsw.Connection, progress: Progress) -> None:
    for done, table in enumerate(_TABLES, 1):
        db.execute(f"DROP TABLE IF EXISTS {table}")
        progress.report(done, len(_TABLES))
