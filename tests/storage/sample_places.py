"""The places that a server stores in, each of which can be saved to a sample and put back from it.

`python -m tests.storage.sample_places` writes the samples of today's format. Do that once, for a release.
"""

import json
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from headrace.cli.local_cluster.postgres import find_programs
from headrace.storage.sqlite.migrations import FORMAT_VERSION
from tests.storage import sample_site
from tests.storage.samples import FOLDER
from tests.support.cluster import Node, OneNats, nats_flags
from tests.support.postgres import new_database
from tests.support.server import ServerProcess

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


def _without_ids_since(moment_us, answers):
    """An id that the restarted server made up is in no store that was saved before."""
    instance_id = r', "instanceId": "urn:ngsi-ld:Instance:([0-9a-f]+)-[0-9a-f]+"'
    return re.sub(instance_id, lambda found: "" if int(found[1], 16) > moment_us else found[0], answers)


def write_sample(name, place):
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "saved")
        with place(saved, Path(scratch, "server"), sample_site.CONFIG) as (server, save):
            with server:
                sample_site.fill(server)
                server.kill()
            save()
            killed_us = time.time_ns() // 1000
            with server:
                answers = json.dumps(sample_site.answers(server))
        (saved / "answers.json").write_text(_without_ids_since(killed_us, answers))
        with tarfile.open(FOLDER / f"format-{FORMAT_VERSION}.{name}.tar.xz", "x:xz") as archive:
            archive.add(saved, "saved")


if __name__ == "__main__":
    for each in PLACES.items():
        write_sample(*each)
