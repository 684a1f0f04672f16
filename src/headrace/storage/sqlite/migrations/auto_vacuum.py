"""A store of format 1 cannot shrink. SQLite changes that setting only by writing the file anew.

This is no step of the list, since it needs room for a copy of what the store holds. Without that room the
server runs as it is, and the next start tries again.
"""

import logging
import shutil
from pathlib import Path

import apsw

_MIB = 1 << 20
_MARGIN_BYTES = 2 * _MIB

_log = logging.getLogger(__name__)


def shrinkable_copy(db: apsw.Connection, path: Path) -> Path | None:
    """A copy to put in the place of `path`, once `db` is closed. None if none could be made."""
    copy = path.with_name(f"{path.name}.rewriting")
    for leftover in path.parent.glob(f"{copy.name}*"):
        leftover.unlink()
    held_bytes = (db.pragma("page_count") - db.pragma("freelist_count")) * db.pragma("page_size")
    try:
        if shutil.disk_usage(path.parent).free < held_bytes + _MARGIN_BYTES:
            raise apsw.FullError("the disk has too little room")
        db.pragma("journal_mode", "DELETE")  # fails if another program has it open, and removes the log
        _log.info("writing the store anew, so that it can shrink; it is safe to interrupt")
        copy.touch(0o600)
        db.pragma("auto_vacuum", "INCREMENTAL")
        db.execute("VACUUM INTO ?", (str(copy),))
    except (apsw.FullError, apsw.BusyError) as error:
        copy.unlink(missing_ok=True)
        _log.warning(
            "the store cannot give freed space back until it is written anew (%s); "
            "start the server once with %d MiB free and no other program using the store",
            error,
            (held_bytes + _MARGIN_BYTES) // _MIB + 1,
        )
        return None
    return copy
