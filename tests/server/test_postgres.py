"""`headrace serve --postgres`, alone."""

import pytest
from pika.exceptions import AMQPError

from headrace.routes.edgecommons.redaction import redacted
from tests.support.amqp import amqp_channel, drain, new_queue, send
from tests.support.postgres import Postgres, new_database, shared_postgres, sql
from tests.support.server import WIRES, run_headrace
from tests.support.tenant import Tenant

NO_LISTENERS = [word for wire in WIRES for word in (f"--{wire}", "off")]


def test_it_exits_when_postgres_crashes_and_has_lost_nothing(start_server):
    with Postgres() as postgres:
        url = postgres.new_database()
        server = start_server(flags=["--postgres", url])
        with amqp_channel(server.amqp_port) as channel, Tenant(server.url) as tenant:
            queue = new_queue(channel)
            send(channel, queue, b"confirmed")
            tenant.create(note="a\0b", big=10**40)
            postgres.kill()
            with pytest.raises(AMQPError):
                send(channel, queue, b"never confirmed")
            assert server.process.wait(30) == 3
            postgres.start()
            server.start()
            assert tenant.attributes(format="simplified") == {"note": "a\0b", "big": 10**40}
        with amqp_channel(server.amqp_port) as channel:
            assert drain(channel, queue) == [b"confirmed"]
        server.stop()
    assert "CRITICAL headrace: PostgreSQL: " in server.log()
    assert url.split(":")[2][:32] not in server.log()
    assert not (server.data / "headrace.db").exists()


def test_a_query_that_postgres_refuses_is_answered_503_and_the_next_one_works(start_server):
    url = new_database()
    server = start_server({"postgres": url})
    admission = f"ALTER DATABASE {url.rpartition('/')[2]} ALLOW_CONNECTIONS "
    with Tenant(server.url) as tenant:
        tenant.create(level=1)
        sql(shared_postgres().url(), admission + "false")
        sql(  # the connections that wait for the next read
            shared_postgres().url(),
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            f" WHERE datname = '{url.rpartition('/')[2]}'"
            " AND pid NOT IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')",
        )
        history = "/temporal/entities?attrs=level&timerel=after&timeAt=2020-01-01T00:00:00Z"
        answer = tenant.get(history)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "2"), answer.text
        assert len(tenant.get("/entities?q=level>0").json()) == 1  # it needs no connection of its own
        sql(shared_postgres().url(), admission + "true")
        assert tenant.get(history).status_code == 200
    assert "not currently accepting connections" in server.log()


def test_a_second_server_is_refused(start_server, tmp_path):
    url = new_database()
    start_server({"postgres": url})
    second = run_headrace("serve", *NO_LISTENERS, cwd=tmp_path, env={"HEADRACE_POSTGRES": url})
    assert (second.returncode, "in use by another server" in second.stderr) == (1, True), second.stderr


def test_a_role_without_privileges_serves_geoqueries_from_a_plain_database(start_server):
    url = new_database("template0")
    database = url.rpartition("/")[2]
    sql(url, f"CREATE ROLE {database} LOGIN PASSWORD 'plain'; ALTER DATABASE {database} OWNER TO {database}")
    own_url = f"postgresql://{database}:plain@{url.partition('@')[2]}"
    with Tenant(start_server({"postgres": own_url}).url) as tenant:
        tenant.create(location={"type": "Point", "coordinates": [8, 47]})
        near = {"georel": "near;maxDistance==10", "geometry": "Point", "coordinates": "[8,47]"}
        assert len(tenant.get("/entities", params=near).json()) == 1


def test_the_config_is_shown_without_the_url():
    assert redacted({"postgres": "host=db password=secret"}) == {"postgres": "***"}
