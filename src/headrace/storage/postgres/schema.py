"""The schema `headrace`, which holds all our tables. `migrations` makes them."""

from typing import Final

from headrace.storage.postgres.session import PostgresSession

LOCK_CLASS: Final = 0x48524345  # "HRCE": the first half of each of our advisory locks
COMMIT_LOCK: Final = (LOCK_CLASS, -2)  # each commit shares it, so that a backup can pause them all

_SEARCH_PATH: Final = "SELECT set_config('search_path', 'headrace', false)"


async def use_schema(session: PostgresSession) -> None:
    await session.ask(_SEARCH_PATH)


def send_script(session: PostgresSession, script: str) -> None:
    """Queue several statements that take no parameters."""
    session.send(f"DO $script$ BEGIN {script} END $script$", prepare=False)
