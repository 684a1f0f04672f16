"""The connection of one read in a thread. It has its own module, since mypyc cannot subclass apsw's."""

from pathlib import Path

import apsw

from headrace.twins.query.scheduler import ThreadTurns

_STEPS_PER_CHECK = 20_000


class SqliteSnapshot(apsw.Connection):
    """A read-only connection whose long statements yield to other queries, through a progress handler."""

    def __init__(self, path: Path, turn: ThreadTurns) -> None:
        super().__init__(str(path), flags=apsw.SQLITE_OPEN_READONLY)
        self.turn = turn
        self.set_busy_timeout(1000)
        self.set_progress_handler(self._take_turns, _STEPS_PER_CHECK)

    def _take_turns(self) -> bool:
        self.turn.check()
        return False
