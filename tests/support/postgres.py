"""A real throw-away PostgreSQL on loopback: one server for the whole run, and a database for each test."""

import atexit
import functools
import itertools
import shutil
import tempfile
from pathlib import Path

import psycopg
import pytest

from headrace.cli.local_cluster.postgres import LocalPostgres, find_programs
from tests.support.ports import reserve_port

_SETTINGS = {"fsync": "off", "shared_buffers": "32MB", "max_connections": "200"}


class Postgres(LocalPostgres):
    """A test that stops or kills PostgreSQL takes one of its own: `with Postgres() as postgres`."""

    def __init__(self, **settings):
        if find_programs() is None:
            pytest.skip("PostgreSQL is not installed")
        # Not under pytest's own folder, which only its owner can enter.
        folder = Path(tempfile.mkdtemp(prefix="headrace-postgres-"))
        super().__init__(folder, reserve_port(self), _SETTINGS | settings)
        self._numbers = itertools.count()

    def __enter__(self):
        self.start()
        try:
            sql(self.url("template1"), "CREATE EXTENSION postgis")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def new_database(self, template="template1"):
        """Returns its URL. It has PostGIS, which format 1 needed, unless it is from `template0`."""
        name = f"test_{next(self._numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        return self.url(name)


@functools.cache
def shared_postgres():
    postgres = Postgres().__enter__()
    atexit.register(postgres.__exit__)
    return postgres


def new_database(template="template1"):
    return shared_postgres().new_database(template)


def sql(url, statement, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None
