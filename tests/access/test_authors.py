"""A stored route or source runs only while its author may do what it does."""

from tests.support.devices import Meter
from tests.support.server import wait_until
from tests.support.stored_routes import Stored, relay
from tests.support.users import http_as, mqtt_as, users

COUNT = "let n = (state.n ?? 0) + 1; #{body: n, state: #{n: n}}"


def config(*topics):
    permissions = [
        {"allow": ["read", "write"], "topics": ["r/out", *topics]},
        {"allow": ["read", "configure"], "management": ["routes", "sources"]},
    ]
    roles = [{"name": "author", "permissions": permissions}]
    return {"access": {"users": users(root="admin"), "roles": roles, "outbound": {"allow": ["loopback"]}}}


def add_ann(server):
    http_as(
        server, "root", "POST", "/users", {"name": "ann", "password": "pw", "roles": ["author"]}
    ).raise_for_status()


def test_a_route_waits_with_its_state_while_its_author_lacks_a_right(start_server):
    server = start_server(config("r/in"))
    add_ann(server)
    ann, root = Stored(server, user="ann"), Stored(server, user="root")
    counting = relay("r", {"script": {"source": COUNT, "state": {}}})
    ann.save(counting)

    def counts(*steps):
        """What the route sends for one message that is published between the two steps."""
        with mqtt_as(server, "root", "reader") as reader:
            reader.subscribe("r/out")
            steps[0]()
            for topic in ("r/in", "r/out"):
                http_as(server, "root", "POST", f"/publish/{topic}", 0).raise_for_status()
            assert reader.next().payload == b"0"  # so the route has sent nothing
            assert "user 'ann' may not read the topic 'r/in'" in root.rows()["r"]["fault"]
            steps[1]()
            return int(reader.next().payload)

    def demote():
        assert server.reload(config())
        # Or she could change it to what she may do, and get what waits.
        assert ann.refusal(counting | {"subscribe": ["r/out"]}, 1)[0] == 403

    def remove():
        http_as(server, "root", "DELETE", "/users/ann").raise_for_status()

    assert counts(demote, lambda: server.reload(config("r/in"))) == 1
    assert counts(remove, lambda: add_ann(server)) == 2
    remove()
    server.crash_and_restart()
    assert counts(lambda: None, lambda: root.save(counting, 1)) == 3


def test_a_source_stops_when_its_author_is_removed(start_server):
    server = start_server(config("ecv1/#"))
    add_ann(server)
    root = Stored(server, "sources", "root")
    with Meter({0: [10]}) as meter:
        source = {"name": "m", "type": "modbus", "host": "127.0.0.1", "port": meter.port}
        Stored(server, "sources", "ann").save(source | {"signals": [{"id": "power", "holding": 0}]})
        wait_until(lambda: root.rows()["m"]["connected"])
        http_as(server, "root", "DELETE", "/users/ann").raise_for_status()
        row = root.rows()["m"]
        assert ("user 'ann' may not write" in row["fault"], row["connected"]) == (True, False)
