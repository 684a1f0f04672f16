import gzip

import apsw

from headrace.storage.sqlite.migrations import migrate
from tests.storage.samples import FOLDER


def test_an_upgrade_drops_the_stored_indexes_of_entities(tmp_path):
    def index_tables():
        names = {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
        return names & {
            "twin_keys",
            "twin_types",
            "twin_places",
            "twin_places_node",
            "twin_census",
            "twin_names",
        }

    (tmp_path / "db").write_bytes(gzip.decompress((FOLDER / "format-1.backup.gz").read_bytes()))
    db = apsw.Connection(str(tmp_path / "db"))
    assert len(index_tables()) == 6
    migrate(db)
    assert not index_tables()
