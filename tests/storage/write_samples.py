"""Writes the samples of today's format: `python -m tests.storage.write_samples`.

It needs PostgreSQL and NATS, and overwrites no sample. Once a format is released its samples never change,
and every later release must read them.
"""

import gzip
import json
import tarfile
import tempfile
from pathlib import Path

from headrace.storage.sqlite.migrations import FORMAT_VERSION
from tests.storage import sample_format_2, sample_site
from tests.storage.sample_places import PLACES, run_on_store
from tests.storage.samples import FOLDER

# The commands that copy each place's store, with the endings of their samples.
COPIES = {
    "sqlite": {"backup": "backup.gz", "export": "export.gz"},
    "postgres": {"backup": "postgres.zip.gz"},
    "jetstream": {"backup": "jetstream.zip.gz"},
}


def write_samples(name, scratch):
    saved = scratch / "saved"
    with PLACES[name](saved, scratch / "server", sample_site.CONFIG) as (server, save):
        with server:
            sample_format_2.fill(server)
            server.kill()
        save()
        for command in COPIES[name]:
            run_on_store(server, command, scratch / command)
        with server:
            (saved / "answers.json").write_text(json.dumps(sample_site.answers(server)))
    with tarfile.open(FOLDER / f"format-{FORMAT_VERSION}.{name}.tar.xz", "x:xz") as archive:
        archive.add(saved, "saved")
    for command, ending in COPIES[name].items():
        with (FOLDER / f"format-{FORMAT_VERSION}.{ending}").open("xb") as sample:
            sample.write(gzip.compress((scratch / command).read_bytes(), mtime=0))


if __name__ == "__main__":
    for place in PLACES:
        with tempfile.TemporaryDirectory() as folder:
            write_samples(place, Path(folder))
