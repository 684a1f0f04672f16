"""Verifies passwords in threads, and caches each correct one.

A password that Argon2 has verified is cached as a fast hash, salted with the Argon2 hash. Those of devices
are also written to a file, so that a fleet that reconnects after a restart waits for no hashing. The fast
hashes are keyed by a secret outside the data folder, so a copy of the file is of no use for guessing
passwords.
"""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from headrace.access.hashing import hash_password, password_matches

log = logging.getLogger(__name__)

WAITING_MAX: Final = 20_000
_WAITING_PER_USER_MAX: Final = 8  # different passwords, of which at most one is right
PASSWORD_BYTES_MAX: Final = 1024

Verdict = Callable[[bool], None]


class Busy(Exception):
    """A login cannot be checked now. The text says why."""


class LoginCache(NamedTuple):
    file: Path
    secret: bytes


class Passwords:
    def __init__(self, cache: LoginCache | None, hashes_in_use: Iterable[str]) -> None:
        self._file = file = None if cache is None else cache.file
        self._secret = secrets.token_bytes(32) if cache is None else cache.secret
        self._verified: dict[str, str] = {}  # fast hashes, by the `_name` of the Argon2 hash
        self._waiting: dict[tuple[str, str], list[Verdict]] = {}
        self._waiting_by_name: Counter[str] = Counter()
        self._threads = ThreadPoolExecutor(min(max((os.cpu_count() or 1) - 1, 1), 8), "headrace-passwords")
        self._rehasher = ThreadPoolExecutor(1, "headrace-rehash")  # apart, so that no login waits for it
        self._rehashed: set[str] = set()
        self._is_closed = False
        if file is not None and file.exists():
            self._load(file, {self._name(each) for each in hashes_in_use})

    def check(self, password_hash: str, password: bytes, is_device: bool, done: Verdict) -> None:
        """`done` is called at once if the answer is known. Raises `Busy`."""
        if len(password) > PASSWORD_BYTES_MAX:
            done(False)
            return
        name = self._name(password_hash)
        fast = hmac.digest(self._secret, f"password {name}".encode() + password, "sha256").hex()
        if name in self._verified:
            done(hmac.compare_digest(self._verified[name], fast))
        elif (name, fast) in self._waiting:
            self._waiting[name, fast].append(done)
        elif len(self._waiting) >= WAITING_MAX or self._waiting_by_name[name] >= _WAITING_PER_USER_MAX:
            raise Busy("too many passwords are waiting to be checked")
        else:
            self._waiting[name, fast] = [done]
            self._waiting_by_name[name] += 1
            line = f"{name} {fast}\n" if is_device else ""
            job = asyncio.wrap_future(self._threads.submit(self._verify, password_hash, password, line))
            job.add_done_callback(partial(self._finish, name, fast))

    def rehash(self, imported_hash: str, password: bytes, done: Callable[[str], None]) -> None:
        """Make an Argon2 hash of a password that was found right, unless that is under way."""

        def finish(job: asyncio.Future[str]) -> None:
            self._rehashed.discard(imported_hash)
            if not job.cancelled() and not self._is_closed:
                done(job.result())

        if imported_hash not in self._rehashed and not self._is_closed:
            self._rehashed.add(imported_hash)
            asyncio.wrap_future(self._rehasher.submit(hash_password, password)).add_done_callback(finish)

    def close(self) -> None:
        self._is_closed = True
        self._rehasher.shutdown(wait=False, cancel_futures=True)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _name(self, password_hash: str) -> str:
        """The cache key of a hash.

        It depends on the secret, so lines from another secret are just ignored.
        """
        return hmac.digest(self._secret, f"name {password_hash}".encode(), "sha256").hex()[:32]

    def _verify(self, password_hash: str, password: bytes, line: str) -> bool:
        is_right = password_matches(password_hash, password)
        if is_right and line and self._file is not None:
            with contextlib.suppress(OSError):  # the file is only a cache
                _write(self._file, "a", line)
        return is_right

    def _finish(self, name: str, fast: str, job: asyncio.Future[bool]) -> None:
        if job.cancelled():
            return
        if is_right := job.result():
            self._verified[name] = fast
        self._waiting_by_name[name] -= 1
        for done in self._waiting.pop((name, fast)):
            asyncio.get_running_loop().call_soon(done, is_right)

    def _load(self, file: Path, names: set[str]) -> None:
        try:
            for line in file.read_text(errors="replace").splitlines():
                name, fast, check = [*line.split(), "", "", ""][:3]
                if name in names and check == _checksum(name + fast):  # a damaged line would lock a user out
                    self._verified[name] = fast
            _write(file, "w", "".join(f"{name} {fast}\n" for name, fast in self._verified.items()))
        except OSError as error:
            log.warning("cannot use %s, so first logins will be slower: %s", file, error.strerror)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _write(file: Path, mode: str, lines: str) -> None:
    with open(file, mode, opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        opened.write("".join(f"{line} {_checksum(line.replace(' ', ''))}\n" for line in lines.splitlines()))
