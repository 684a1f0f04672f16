"""A secret that outlives the process but not the machine's uptime, and so is on no disk."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import Final

SHARED_MEMORY: Final = Path("/dev/shm")
_SECRET_BYTES: Final = 32


def boot_secret(folder: Path = SHARED_MEMORY) -> bytes | None:
    """One for each system user. None without such a folder, or if anyone else could know the secret."""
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
    """It appears whole, and of two processes that start together the first wins."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name) as draft:
        draft.write(secrets.token_bytes(_SECRET_BYTES))
        draft.flush()
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)


def _open_plainly(path: str, flags: int) -> int:
    """Anyone may write to the folder, and could leave a link or a pipe under this name."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
