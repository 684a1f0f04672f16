"""A secret in shared memory. It survives a restart of the process but not a reboot, and is never on disk."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import Final

SHARED_MEMORY: Final = Path("/dev/shm")
_SECRET_BYTES: Final = 32


def boot_secret(folder: Path = SHARED_MEMORY) -> bytes | None:
    """The system user's secret. None if the folder is missing, or if another user could read the file."""
    path = folder / f"headrace-{os.geteuid()}.secret"
    try:
        if not os.path.lexists(path):
            _create(path)
        with open(path, "rb", opener=_open_plainly) as opened:
            status = os.fstat(opened.fileno())
            is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
            secret = opened.read(_SECRET_BYTES) if is_private else b""
    except OSError:
        return None
    return secret if len(secret) == _SECRET_BYTES else None


def _create(path: Path) -> None:
    """Creates the file atomically. If two processes start together, the first one wins."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name) as draft:
        draft.write(secrets.token_bytes(_SECRET_BYTES))
        draft.flush()
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)


def _open_plainly(path: str, flags: int) -> int:
    """Anyone may write to the folder, and could have put a symbolic link or a pipe under this name."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
