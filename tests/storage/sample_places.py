"""The places that a server stores in, each of which can be saved to a sample and put back from it."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import psycopg

from headrace.cli.local_cluster.postgres import find_programs
from tests.support.cluster import Node, OneNats, nats_flags
from tests.support.postgres import new_database
from tests.support.server import ServerProcess, run_headrace

_CLUSTER = {"name": "sample", "replicas": 1, "partitions": 2, "leaseSecs": 2, "snapshotAfterMib": 0.1}


@contextmanager
def embedded(saved, scratch, config):
    """Yields a server that is not yet started, and a function that saves its store into a folder."""
    server = ServerProcess(scratch, config)
    if saved.exists():
        shutil.copytree(saved / "data", server.data)
    yield server, lambda: shutil.copytree(server.data, saved / "data", ignore=shutil.ignore_patterns("log*"))


@contextmanager
def postgres(saved, scratch, config):
    database = _database_from(saved)
    yield ServerProcess(scratch, config, flags=("--postgres", database)), lambda: _dump(database, saved)


@contextmanager
def jetstream(saved, scratch, config):
    database = _database_from(saved)
    if saved.exists():
        shutil.copytree(saved / "jetstream", scratch / "nats" / "jetstream")
    with OneNats(scratch / "nats") as nats:

        def save():
            _dump(database, saved)
            nats.stop()
            shutil.copytree(scratch / "nats" / "jetstream", saved / "jetstream")
            nats.start()

        flags = (*nats_flags([nats]), "--postgres", database, "--node", "sample")
        yield Node(scratch, config | {"cluster": _CLUSTER}, flags=flags), save


PLACES = {"sqlite": embedded, "postgres": postgres, "jetstream": jetstream}


def _database_from(saved):
    database = new_database()
    if saved.exists():
        with psycopg.connect(database) as connection:
            connection.execute((saved / "postgres.sql").read_text())
    return database


def _dump(database, saved):
    command = [find_programs() / "pg_dump", "--schema=headrace", "--inserts", "--no-owner", database]
    script = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    saved.mkdir(exist_ok=True)
    (saved / "postgres.sql").write_text(re.sub(r"(?m)^\\.*$", "", script))  # without psql's own commands


def run_on_store(server, command, file):
    """Runs `headrace backup`, `restore` or `export` on the store of a server that is stopped."""
    flags = dict(zip(server.flags, server.flags[1:], strict=False))
    stores = [each for name in ("--postgres", "--nats") if name in flags for each in (name, flags[name])]
    place = ("-c", server.config_path, *stores) if stores else ("--data", server.data)
    done = run_headrace(command, file, *place)
    assert done.returncode == 0, done.stderr
