"""Loopback ports for tests that bind one later, or again.

A port that the kernel chose can go to any other socket as soon as it is closed. These come from below the
range that the kernel chooses from, and test processes keep off each other's by locking one byte for each
port in a common file. That takes one descriptor, and a process's locks end with it.
"""

import fcntl
import functools
import itertools
import os
import random
import socket
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_FIRST, _END = 10_000, 32_768
_reserved = set()  # a process's own locks do not stop it


def reserve_port(owner=None):
    """It is reserved while `owner` lives, or else until this process ends."""
    candidates = _candidates()
    for port in itertools.islice(_rotation(), len(candidates)):
        if port in _reserved or not _lock(port):
            continue
        if not _can_listen(port):
            _release(port)
            continue
        if owner is not None:
            weakref.finalize(owner, _release, port)
        return port
    raise RuntimeError(f"every port in {candidates} is taken")


@functools.cache
def _candidates():
    with suppress(FileNotFoundError):
        ephemeral_first = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
        if ephemeral_first > _FIRST + 1000:
            return range(_FIRST, min(ephemeral_first, _END))
    return range(_FIRST, _END)


@functools.cache
def _rotation():
    """A port that was released comes up last, so a late client of its old server finds nobody."""
    ports = list(_candidates())
    start = random.SystemRandom().randrange(len(ports))
    return itertools.cycle(ports[start:] + ports[:start])


@functools.cache
def _lock_file():
    path = Path(tempfile.gettempdir()) / f"headrace-test-ports-{os.getuid()}.lock"
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _lock(port):
    try:
        fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
    except (BlockingIOError, PermissionError):
        return False
    _reserved.add(port)
    return True


def _release(port):
    fcntl.lockf(_lock_file(), fcntl.LOCK_UN, 1, port)
    _reserved.discard(port)


def _can_listen(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
