"""A notification of format 1 becomes a row of the shared log, with its subscription as the whole audience."""

from headrace.storage.postgres.schema import send_script
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress

_CHANGES = """
ALTER TABLE twin_notifications DROP key, ALTER position DROP DEFAULT, ADD refusal bytea NOT NULL DEFAULT '';
ALTER TABLE twin_notifications RENAME subscription TO audience;
DROP SEQUENCE twin_notifications_position_seq;
"""


async def share_notifications(session: PostgresSession, progress: Progress) -> None:
    send_script(session, _CHANGES)
