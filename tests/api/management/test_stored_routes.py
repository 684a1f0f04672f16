"""Routes that are kept in the store: their versions, their owner, and how far they may reach."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import plant
from tests.support.management import Manager
from tests.support.mqtt import paho_client
from tests.support.postgres import new_database
from tests.support.server import run_headrace, wait_until
from tests.support.stored_routes import Stored, relay, stamped, twin_value
from tests.support.users import http_as, users

SCRIPTED = relay("scripted", {"script": {"file": "mark.rhai"}})


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(plant.CONFIG)


@pytest.fixture(scope="module")
def routes(server):
    return Stored(server)


def relayed(server, name, payload='{"n": 1}'):
    with paho_client(server.mqtt_port) as client:
        client.listen(f"{name}/out")
        client.say(f"{name}/in", payload)
        return json.loads(client.next().payload)


def test_a_route_is_added_changed_deleted_and_restored(server, routes):
    assert routes.save(relay("life", stamped(1)))["version"] == 1
    assert relayed(server, "life")["mark"] == 1
    assert routes.save(relay("life", stamped(True)), 1, note="true is not 1")["version"] == 2
    assert relayed(server, "life")["mark"] is True
    assert routes.http.delete("/life/definition", params={"version": 1}).status_code == 412
    assert routes.http.delete("/life/definition", params={"version": 2}).status_code == 204
    assert "life" not in routes.rows()
    assert routes.refusal(relay("life"), 2)[0] == 412
    api = Manager(server)
    assert api.post("/routes/life/restore", {"to": 1})["version"] == 4
    assert json.dumps(relayed(server, "life")["mark"]) == "1"
    versions = [(row["version"], row["note"], row["deleted"]) for row in api.items("/routes/life/versions")]
    assert versions == [
        (4, "Back to version 1", False),
        (3, "", True),
        (2, "true is not 1", False),
        (1, "", False),
    ]
    assert api.get("/routes/life/versions/2")["config"] == relay("life", stamped(True))
    assert api.get("/routes/life")["owner"] == "store"
    audited = {(event["action"], event["detail"]) for event in api.items("/audit")}
    assert audited >= {
        ("route.add", "version 1"),
        ("route.delete", "version 3"),
        ("route.restore", "version 4"),
    }


def test_of_those_who_save_the_same_version_one_wins(server, routes):
    routes.save(relay("race"))
    assert routes.refusal(relay("race"))[0] == 409
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda mark: routes.put(relay("race", stamped(mark)), 1), range(6)))
    statuses = [answer.status_code for answer in answers]
    assert sorted(statuses) == [200, *[412] * 5]
    assert "saved version 2" in answers[statuses.index(412)].json()["detail"]
    assert relayed(server, "race")["mark"] == statuses.index(200)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pipeline": [{"filtre": {}}]}, "pipeline[0].filtre: unknown key; did you mean `filter`?"),
        ({"pipeline": [{"script": "let"}]}, "pipeline[0].script: the script cannot be loaded"),
        ({"target": "stream:gone"}, "target: no stream is named 'gone'"),
        ({"acceptFrom": ["nobody"]}, "acceptFrom: no route"),
        ({"acceptFrom": ["kept"]}, "makes a loop"),
        ({"namespace": "other"}, "namespace: it differs"),
        ({"pipeline": [{"python": "json:dumps"}]}, "pipeline[0].python: a Python stage"),
        ({"pipeline": [{"script": {"file": "headrace.yaml"}}]}, "pipeline[0].script.file: only the config"),
        ({"pipeline": [{"filter": {"script": {"file": "a"}}}]}, "pipeline[0].filter.script.file: only"),
        ({"pipeline": [{"alarm": {"name": "a", "script": {"file": "a"}}}]}, "alarm.script.file: only"),
        ({"pipeline": [stamped({"fromEnv": "HOME"})]}, "set.mark: only the config file may read"),
        ({"key": {"fromFile": "headrace.yaml"}}, "key: only the config file may read"),
        ({"pipeline": [stamped("x" * 70_000)]}, "64 KiB"),
    ],
)
def test_a_refused_change_leaves_the_old_route_running(server, routes, change, cause):
    if "kept" not in routes.rows():
        routes.save(relay("kept", stamped("old")))
    status, detail = routes.refusal(relay("kept") | change, 1)
    assert status == 400
    assert cause in detail
    assert routes.get("/kept/definition")["version"] == 1
    assert relayed(server, "kept")["mark"] == "old"


def test_the_files_routes_are_read_only(routes):
    assert routes.refusal(relay("pumps")) == (
        409,
        "the route 'pumps' belongs to the config file; change it there, or choose another name",
    )
    assert routes.http.delete("/pumps/definition").status_code == 409
    found = routes.get("/pumps/definition")
    assert (found["owner"], found["version"]) == ("file", None)
    assert "subscribe: [plant/+]" in found["text"]


def test_a_route_that_feeds_another_cannot_be_deleted(routes):
    routes.save(relay("feeder"))
    routes.save(relay("fed", acceptFrom=["feeder"]))
    answer = routes.http.delete("/feeder/definition")
    assert (answer.status_code, "the route fed" in answer.text) == (409, True)


def test_only_the_latest_versions_are_kept(routes):
    for version in range(53):
        routes.save(relay("busy", stamped(version)), version or None)
    assert [row["version"] for row in routes.get("/busy/versions")["items"]] == list(range(53, 3, -1))


def test_a_draft_shows_each_stages_output_on_recent_messages(server, routes):
    api = Manager(server)
    api.publish("tanks/a", '{"level": 1}', retain=True)
    assert [each["topic"] for each in api.items("/topics/recent", filter="tanks/+")] == ["tanks/a"]
    for topic, payload in (("tanks/a", '{"level": 3.0}'), ("other/a", "1"), ("tanks/a", '{"level": 900}')):
        api.publish(topic, payload)
    messages = api.items("/topics/recent", filter="tanks/+")
    assert [each["payload"] for each in messages] == ['{"level": 1}', '{"level": 3.0}', '{"level": 900}']
    text = """id: tanks
subscribe: [tanks/+]
pipeline:
  - alarm: {name: high, above: 100}
  - filter: {field: level, op: lt, value: 100}
  - aggregate: {window: 1000d, fn: [sum], value: level}
target: twin
"""
    tried = api.post("/routes/-/draft/try", {"text": text, "messages": messages})["tried"]
    assert [(each["in"], each["out"]) for each in tried["stages"]] == [(3, 3), (3, 2), (2, 1)]
    assert [each["payload"] for each in tried["stages"][1]["outputs"]] == [{"level": 1}, {"level": 3.0}]
    assert tried["stages"][2]["outputs"][0]["payload"]["agg"] == {"sum": 4}
    assert [each["event"] for each in tried["alarms"]] == ["raised"]
    assert "tanks" not in routes.rows()
    assert api.items("/alarms") == []
    fault = routes.draft(text=text.replace("op: lt", "op: less"))["fault"]
    assert (fault["key"], fault["line"]) == ("pipeline[1].filter", 5)
    assert "line 1" in routes.draft(text="id: [")["fault"]["cause"]


@pytest.mark.parametrize(
    ("topic", "payload", "entity", "signal", "sibling"),
    [
        (
            "a/boilers/b7/telemetry",
            {"temp": 91, "ts": "now"},
            "Boiler:b7",
            "temp",
            "a/boilers/b8/telemetry",
        ),
        (
            "tele/plug1/SENSOR",
            {"ENERGY": {"Power": 91}, "a.b": {"c": 1}},
            "Device:plug1",
            "Power",
            "tele/p2/SENSOR",
        ),
        ("uplink", {"deviceId": "d-1", "v": 91, "lat": 1.5, "lon": 2}, "Device:d-1", "v", None),
        ("home/fans/f1/speed", 91, "Fan:f1", "speed", "home/fans/f2/speed"),
        ("shed/rpm", 91, "Device:shed", "rpm", None),
    ],
)
def test_a_message_suggests_a_route_and_its_signal_an_alarm(
    server, routes, topic, payload, entity, signal, sibling
):
    entity, api = f"urn:ngsi-ld:{entity}", Manager(server)
    if isinstance(payload, dict) and "ts" in payload:
        payload = payload | {"ts": int(time.time())}
    routes.save(routes.suggest(message={"topic": topic, "payload": json.dumps(payload)}))
    plant.publish(server, topic, payload)
    assert twin_value(server, entity, signal) == 91
    draft = routes.suggest(alarm={"entity": entity, "signal": signal})
    draft["pipeline"][-1]["alarm"]["above"] = 90
    routes.save(draft)
    if sibling:
        plant.publish(server, sibling, payload)
    plant.publish(server, topic, payload)
    raised = wait_until(lambda: [each for each in api.items("/alarms") if each["route"] == draft["id"]])
    assert [each["twin"] for each in raised] == [entity]
    row = routes.rows()[draft["id"]]
    assert (row["twinWrites"], row["out"], row["skipped"], row["stages"][-1]["dropped"]) == (0, 0, 0, {})


def test_a_stored_route_recomputes_history(server, routes):
    routes.save({"id": "raw", "subscribe": ["raw/+"], "target": "twin", "twin": {"id": "urn:x:raw"}})
    routes.save({"id": "copied", "subscribe": ["copied/#"], "target": "twin", "twin": {"id": "urn:x:copy"}})
    plant.publish(server, "raw/a", {"v": 4})
    assert twin_value(server, "urn:x:raw", "v") == 4
    asked = {"route": "copied", "entity": ["urn:x:raw"], "attribute": ["v"], "topic": "copied/{signal}"}
    asked |= {"from": "2020-01-01T00:00:00Z", "to": "2100-01-01T00:00:00Z", "dryRun": True}
    assert Manager(server).post("/twins/history/recompute", asked)["written"] == 1


def test_a_reload_keeps_counts_and_stored_routes_and_a_refusal_is_shown(start_server, tmp_path):
    (script := tmp_path / "mark.rhai").write_text("#{mark: 1}")
    config = plant.CONFIG | {
        "routes": [*plant.CONFIG["routes"], SCRIPTED],
        "defaults": {"scriptsDir": str(tmp_path)},
    }
    server = start_server(config)
    routes, api = Stored(server), Manager(server)
    plant.publish(server, "plant/p", {"flow": 500})
    assert relayed(server, "scripted") == {"mark": 1}
    script.write_text("#{mark: 2}")
    routes.save({"id": "kept", "subscribe": ["kept/+"], "target": "stream:archive"})
    assert relayed(server, "scripted") == {"mark": 1}  # saving one route reads no other's files
    tried = api.post("/routes/scripted/try", {"topic": "scripted/in", "payload": "{}"})
    assert tried["outputs"][0]["payload"] == {"mark": 2}
    assert "mark.rhai has changed" in tried["notes"][0]

    stages = routes.rows()["pumps"]["stages"]
    assert stages[0]["in"] == 1
    for refused, cause in (
        ({"routes": []}, "the stored route kept would stop (target: no stream is named 'archive'"),
        (config | {"routes": [relay("kept")]}, "routes[0].id: the stored route kept would stop"),
        (config | {"routes": [relay("r", acceptFrom=["kept"])]}, "no route has the id 'kept'"),
    ):
        assert not server.reload(refused)
        wait_until(lambda: cause in str(api.items("/nodes")[0]["refusedReload"]).replace("\\'", "'"))  # noqa: B023
    assert server.reload(config)
    wait_until(lambda: api.items("/nodes")[0]["refusedReload"] is None)
    assert routes.rows()["pumps"]["stages"] == stages
    assert routes.rows()["kept"]["fault"] is None


def test_stored_routes_outlast_a_crash_and_one_that_has_become_invalid_stops_nothing(start_server):
    server = start_server(plant.CONFIG)
    routes = Stored(server)
    archived = {"id": "archived", "subscribe": ["a/+"], "target": "stream:archive"}
    counted = relay("counted", {"aggregate": {"window": 2, "fn": ["sum"], "value": "n"}})
    for route in (archived, counted, relay("taken", stamped("store")), relay("fed", acceptFrom=["archived"])):
        routes.save(route)
    plant.publish(server, "counted/in", {"n": 5})
    plant.publish(server, "counted/in", "not JSON")
    wait_until(lambda: routes.rows()["counted"]["deadLettersWaiting"] == 1)
    server.kill()
    server.write_config({"routes": [relay("taken", stamped("file"))]})
    server.start()
    assert relayed(server, "counted")["agg"] == {"sum": 6}
    assert relayed(server, "taken")["mark"] == "file"
    assert routes.rows()["counted"]["deadLettersWaiting"] == 1
    assert {row["id"]: row["fault"] for row in routes.get()["items"] if row["fault"]} == {
        "archived": "target: no stream is named 'archive'; there are: none",
        "fed": "acceptFrom: no route of its namespace has the id 'archived'",
        "taken": "the config file has a route with its id",
    }
    assert routes.http.post("/archived/pause").status_code == 409
    assert routes.http.delete("/taken/definition").status_code == 204
    plant.publish(server, "a/first", {"n": 1})
    server.crash_and_restart()
    routes = Stored(server)
    plant.publish(server, "a/second", {"n": 2})
    assert routes.rows()["archived"]["queueDepth"] == 2
    routes.save(archived | {"target": "twin", "twin": {"id": "urn:a:{topic[1]}"}}, 1)
    assert [twin_value(server, f"urn:a:{name}", "n") for name in ("first", "second")] == [1, 2]
    assert [row["fault"] for row in routes.get()["items"]] == [None] * 4


def test_a_stopped_route_goes_on_with_its_window_when_the_file_is_mended(start_server):
    config = {"routes": [relay("feeder")]}
    server = start_server(config)
    summed = {"aggregate": {"window": 3, "fn": ["sum"], "value": "n"}}
    for name in ("summed", "deleted"):
        Stored(server).save(relay(name, summed, acceptFrom=["feeder"]))
    plant.publish(server, "summed/in", {"n": 10})
    server.kill()
    server.write_config({})
    server.start()
    plant.publish(server, "summed/in", {"n": 100})
    plant.publish(server, "deleted/in", {"n": 7})
    routes = Stored(server)
    with paho_client(server.mqtt_port) as client:
        client.listen("deleted/out")
        routes.http.delete("/deleted/definition").raise_for_status()
        assert json.loads(client.next().payload)["agg"] == {"sum": 7}
    assert server.reload(config)
    wait_until(lambda: routes.rows()["summed"]["fault"] is None)
    assert relayed(server, "summed")["agg"] == {"sum": 111}


@pytest.mark.embedded_store
def test_stored_routes_travel_in_a_backup_and_an_export(start_server, tmp_path):
    server = start_server()
    Stored(server).save(relay("moved", stamped(1)))
    Stored(server).save(relay("moved", stamped(2)), 1)
    assert run_headrace("backup", tmp_path / "backup", "--data", server.data).returncode == 0
    server.stop()
    url, restored = new_database(), tmp_path / "restored"
    for command in (
        ("restore", tmp_path / "backup", "--data", restored),
        ("export", tmp_path / "export", "--data", restored),
        ("import", tmp_path / "export", "--postgres", url),
    ):
        assert (done := run_headrace(*command)).returncode == 0, done.stderr
    server = start_server(flags=["--postgres", url])
    assert relayed(server, "moved")["mark"] == 2
    Manager(server).post("/routes/moved/restore", {"to": 1, "version": 2})
    assert relayed(server.crash_and_restart(), "moved")["mark"] == 1


def test_a_route_reaches_no_further_than_its_author(start_server):
    permissions = [
        {"allow": ["read", "write"], "topics": ["own/#"]},
        {"allow": ["read"], "topics": ["seen/#"]},
        {"allow": ["read", "write"], "entityTypes": ["*"]},
        {"allow": ["read", "configure"], "management": ["routes", "topics"]},
    ]
    role = {"name": "author", "permissions": [each | {"namespaces": ["site"]} for each in permissions]}
    access = {"users": users(root="admin", ann="author", rex="reader"), "roles": [role]}
    streams = [plant.CONFIG["streams"][0] | {"namespace": "site"}]
    server = start_server({"access": access, "streams": streams})
    ann, root = (Stored(server, user=user, namespace="site") for user in ("ann", "root"))
    base = {"id": "r", "subscribe": ["seen/+"], "target": "local", "publish": {"topic": "own/{topic[1]}"}}
    twin = {"target": "twin", "publish": {}}
    for change, cause in (
        ({"subscribe": ["#"]}, "subscribe: user 'ann' may not read the topic '#'"),
        ({"publish": {}}, "may not write the topic 'seen/+'"),
        ({"publish": {"topic": "{body.to}/x"}}, "may not write the topic '+/x'"),
        (
            {"publish": {}, "pipeline": [{"script": {"source": "1", "output": {"topic": "x"}}}]},
            "the topic 'x'",
        ),
        ({"target": "stream:archive"}, "may not write the queue"),
        ({"target": "northbound"}, "bridges"),
        (twin | {"twin": {"namespace": "default"}}, "twin.namespace: user 'ann' may not write"),
        (twin | {"twin": {"namespace": "{body.to}"}}, "in every namespace"),
        ({"pipeline": [{"lookup": {"attributes": ["a"], "namespace": "default"}}]}, "lookup: user 'ann'"),
        (
            {"pipeline": [{"alarm": {"name": "a", "above": 1}}], "twin": {"namespace": "b"}},
            "alarm: user 'ann'",
        ),
    ):
        status, detail = ann.refusal(base | change)
        assert (status, cause in detail) == (403, True), detail
        assert ann.draft(config=base | change)["fault"]["cause"] in detail
    ann.save(base)
    ann.save(base | twin, 1)
    root.save(base | {"subscribe": ["secret/#"]}, 2)
    assert ann.refusal(base, 3)[0] == 403  # she would inherit what waits for it
    assert Stored(server, user="ann").refusal(base)[0] == 403
    assert Stored(server, user="rex", namespace="site").refusal(base | {"id": "other"})[0] == 403
    assert Stored(server, user="root").refusal(base) == (
        409,
        "another namespace has a route 'r'; rename this",
    )

    def recent():
        return http_as(server, "ann", "GET", "/topics/recent", filter="#", namespace="site").json()["items"]

    assert recent() == []
    for topic in ("secret/a", "seen/a"):
        http_as(server, "root", "POST", "/messages", {"topic": topic, "payload": "1"}, namespace="site")
    assert "seen/a" in (topics := [each["topic"] for each in recent()])
    assert "secret/a" not in topics


def test_a_namespace_goes_only_after_its_stored_routes_and_takes_their_versions(server):
    url = f"{server.url}/api/v1/namespaces/short-lived"
    routes = Stored(server, namespace="short-lived")
    assert routes.refusal(relay("tenant"))[0] == 404
    httpx.put(url).raise_for_status()
    routes.save(relay("tenant"))
    assert httpx.delete(url).status_code == 409
    routes.http.delete("/tenant/definition").raise_for_status()
    httpx.delete(url).raise_for_status()
    assert routes.get("/tenant/versions")["items"] == []


def test_the_command_line_does_the_same(server, tmp_path):
    def command(*arguments):
        return run_headrace("routes", *arguments, env={"HEADRACE_URL": server.url})

    plant.publish(server, "kilns/k1", {"heat": 7}, retain=True)
    (file := tmp_path / "route.yaml").write_text(command("suggest", "kilns/k1", '{"heat": 7}').stdout)
    assert "urn:ngsi-ld:Kiln:k1" in command("check", file, "--listen", "0.01").stdout
    assert command("save", "kilns", file, "--note", "first").stdout == "Saved as version 1.\n"
    assert "give `version` 1" in command("save", "kilns", file).stderr
    file.write_text(command("get", "kilns").stdout.replace("Kiln", "Oven"))
    assert command("save", "kilns", file, "--replaces", 1).returncode == 0
    assert command("delete", "kilns").stdout == "Deleted.\n"
    assert command("restore", "kilns", 2).stdout == "Saved as version 4.\n"
    assert "first" in command("versions", "kilns").stdout
    plant.publish(server, "kilns/k1", {"heat": 8})
    assert twin_value(server, "urn:ngsi-ld:Oven:k1", "heat") == 8
    assert "above: 9" in command("suggest-alarm", "urn:ngsi-ld:Oven:k1", "heat", "--above", 9).stdout
