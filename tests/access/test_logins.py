"""Each way to log in on each wire, and what happens when a login stops holding."""

import hashlib
import time

import argon2
import httpx
import jwt
import pika
import pytest
import websocket
from cryptography.hazmat.primitives.asymmetric import ec

from headrace.access.hashing import hash_password
from headrace.access.passwords import Busy, Passwords
from headrace.wires.mqtt.codes import BAD_LOGIN, CONNECTION_RATE_EXCEEDED, NOT_AUTHORIZED
from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import amqp_connection
from tests.support.endpoint import Endpoint, subscription
from tests.support.faults import sabotaged
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import run_headrace
from tests.support.stomp import StompRefusal, stomp_client

ADMIN = {"name": "admin", "password": "pw", "roles": ["admin"]}
KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("first", "next", "stranger")}
OWN_TOPICS = {
    "name": "device",
    "clientIds": ["{user}", "{user}-*"],
    "permissions": [{"allow": ["write"], "topics": ["t/{user}/{client}"]}],
}


def by_mqtt(server, user, secret):
    with PlainMqtt(server.mqtt_port, user, secret) as client:
        return {0: True, BAD_LOGIN: False, CONNECTION_RATE_EXCEEDED: False}[client.code]


def by_amqp(server, user, secret):
    try:
        with amqp_connection(server.amqp_port, credentials=pika.PlainCredentials(user, secret)):
            return True
    except pika.exceptions.ProbableAuthenticationError:
        return False


def by_stomp(server, user, secret):
    try:
        with stomp_client(server.stomp_port, login=user, passcode=secret):
            return True
    except StompRefusal:
        return False


def by_http(server, user, secret):
    login = {"auth": (user, secret)} if user else {"headers": {"Authorization": f"Bearer {secret}".strip()}}
    return {200: True, 401: False}[
        httpx.get(f"{server.url}/ngsi-ld/v1/types", verify=False, **login).status_code
    ]


def token(provider, key="first", kid=None, **claims):
    usual = {"iss": provider.url, "aud": "headrace", "sub": "sso", "exp": time.time() + 600}
    claims = {**usual, "realm": {"roles": ["client", "unknown"]}, **claims}
    kept = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(kept, KEYS[key], "ES256", {"kid": kid or key})


@pytest.fixture(scope="module")
def provider():
    def answer(request):
        if request.path == "/.well-known/openid-configuration":
            return 200, {"jwks_uri": provider.url + "/keys"}
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        return 200, {"keys": [to_jwk(KEYS[k].public_key(), as_dict=True) | {"kid": k} for k in provider.keys]}

    with Endpoint(answer) as provider:
        provider.keys = ["first"]
        yield provider


@pytest.fixture(scope="module")
def server(start_module_server, provider, tmp_path_factory):
    secret = tmp_path_factory.mktemp("secrets") / "password"
    secret.write_bytes(b"from a file\r\n")
    users = [
        ADMIN,
        {"name": "hashed", "passwordHash": hash_password("päss".encode()), "roles": ["client"]},
        {"name": "env", "password": {"fromEnv": "SECRET"}, "roles": ["client"]},
        {"name": "file", "password": {"fromFile": str(secret)}, "roles": ["client"]},
        {"name": "keyed", "apiKeyHashes": [hashlib.sha256(b"the key").hexdigest()], "roles": ["client"]},
        {"name": "roleless", "password": "pw"},
        {"name": "guessed", "password": "pw", "roles": ["client"]},
        {"name": "pump", "password": "pw", "roles": ["device"]},
    ]
    oidc = {"issuer": provider.url, "audience": "headrace", "rolesClaim": "realm.roles"}
    config = {"access": {"users": users, "roles": [OWN_TOPICS], "oidc": oidc}}
    server = start_module_server(config, env={"SECRET": "from a variable"})
    with httpx.Client(base_url=f"{server.url}/api/v1", auth=("admin", "pw"), timeout=30) as server.api:
        yield server


@pytest.mark.parametrize("log_in", [by_mqtt, by_amqp, by_stomp, by_http])
def test_each_secret_on_each_wire(server, provider, log_in):
    right = [("hashed", "päss"), ("env", "from a variable"), ("file", "from a file"), ("keyed", "the key")]
    right += [("", "the key"), ("", token(provider)), ("anyone", token(provider))]
    wrong = [("hashed", "pass"), ("admin", "the key"), ("nobody", "pw"), ("roleless", "pw"), ("admin", "")]
    assert [each for each in right + wrong if log_in(server, *each)] == right


def test_no_login_is_no_entry(server):
    assert PlainMqtt(server.mqtt_port).code == BAD_LOGIN
    with httpx.Client(base_url=server.url) as client:
        for path in (
            "/ngsi-ld/v1/entities",
            "/api/v1/overview",
            "/metrics",
            "/console/../api/v1/users",
            "/x",
        ):
            assert client.get(path).status_code == 401
        assert [client.get(path).status_code for path in ("/", "/healthz", "/readyz")] == [200] * 3


def test_a_websocket_client_logs_in_on_the_wire_inside(server):
    for password, answer in (("pw", b"CONNECTED"), ("wrong", b"ERROR")):
        client = websocket.create_connection(f"ws://127.0.0.1:{server.http_port}/stomp", 30)
        client.send_binary(f"CONNECT\nlogin:admin\npasscode:{password}\n\n\0".encode())
        assert client.recv().startswith(answer)
        client.close()


def test_of_stored_contexts_only_implicit_ones_are_public(server):
    root, context = f"{server.url}/ngsi-ld/v1", {"@context": {"flow": "urn:flow"}}
    hosted = server.api.post(f"{root}/jsonldContexts", json=context).headers["Location"]
    written = subscription("http://127.0.0.1:9", id="urn:s", isActive=False) | context
    server.api.post(f"{root}/subscriptions", json=written, headers={"Content-Type": "application/ld+json"})
    implicit = server.api.get(f"{root}/subscriptions/urn:s").json()["jsonldContext"]
    urls = (implicit, implicit + "?details=true", server.url + hosted, f"{root}/jsonldContexts/")
    assert [httpx.get(url, verify=False).status_code for url in urls] == [200, 404, 404, 401]


async def test_waiting_password_checks_are_bounded():
    passwords, slow = Passwords(None, ()), hash_password(b"right")
    with pytest.raises(Busy):
        for number in range(9):
            passwords.check(slow, b"guess %d" % number, True, lambda _: None)
    passwords.close()


def test_bad_tokens(server, provider):
    claims = jwt.decode(token(provider), options={"verify_signature": False})
    bad = {
        "expired": token(provider, exp=time.time() - 100),
        "endless": token(provider, exp=None),
        "early": token(provider, nbf=time.time() + 100),
        "for another audience": token(provider, aud="else"),
        "of another issuer": token(provider, iss="https://else"),
        "forged": token(provider, "stranger", kid="first"),
        "unsigned": jwt.encode(claims, None, "none"),
        "with a shared secret": jwt.encode(claims, "x" * 32, "HS256", {"kid": "first"}),
        "posing as a local user": token(provider, sub="admin"),
        "with no roles": token(provider, realm=None),
        "nameless": token(provider, sub=None),
        "garbled": "ey.ey.ey",
    }
    assert [name for name, each in bad.items() if by_http(server, "", each)] == []


def test_a_new_signing_key_is_fetched(server, provider):
    provider.keys.append("next")
    assert any(by_mqtt(server, "", token(provider, "next")) for _ in range(28))


def test_a_malformed_key_set_leaves_no_login_waiting(start_server):
    with Endpoint(lambda request: (200, {"keys": [{"kty": "RSA", "alg": "none"}]})) as broken:
        oidc = {"issuer": broken.url, "audience": "headrace", "jwksUrl": broken.url}
        server = start_server({"access": {"oidc": oidc}})
        answer = httpx.get(f"{server.url}/api/v1/whoami", auth=("", token(broken)), timeout=30)
    assert answer.status_code == 503


def test_a_connection_ends_with_its_token(server, provider):
    with PlainMqtt(server.mqtt_port, "", token(provider, exp=time.time() + 0.5)) as client:
        assert (client.code, client.next().properties["reason_string"]) == (0, "the token has expired")


def test_placeholders_and_client_ids(server):
    with PlainMqtt(server.mqtt_port, "pump", "pw", "pump-1") as client:
        topics = ("t/pump/pump-1", "t/pump/pump-2", "t/valve/pump-1")
        assert [client.publish(each) for each in topics] == [0, NOT_AUTHORIZED, NOT_AUTHORIZED]
    assert PlainMqtt(server.mqtt_port, "pump", "pw", "valve").code == NOT_AUTHORIZED


def test_another_users_session_cannot_be_taken(server):
    with PlainMqtt(server.mqtt_port, "keyed", "the key", "mine") as owner:
        assert PlainMqtt(server.mqtt_port, "hashed", "päss", "mine").code == NOT_AUTHORIZED
        assert owner.publish("still/here") == 0


def test_guessing_bars_that_user_from_that_address_alone(server):
    guesses = [PlainMqtt(server.mqtt_port, "guessed", f"guess {n}", wait=False) for n in range(30)]
    assert {each.next().code for each in guesses} == {BAD_LOGIN}
    assert not by_mqtt(server, "guessed", "pw")
    assert by_mqtt(server, "admin", "pw")


@pytest.mark.parametrize(
    "change", [None, {"password": "another"}, {"roles": ["reader"]}], ids=["removed", "password", "roles"]
)
def test_a_revoked_user_is_disconnected_and_leaves_no_will(server, change):
    name = f"leaver-{change and next(iter(change))}"
    assert server.api.post("/users", json={"name": name, "password": "pw", "roles": ["client"]}).is_success
    with (
        PlainMqtt(server.mqtt_port, "admin", "pw") as watcher,
        PlainMqtt(server.mqtt_port, name, "pw", will=Publish("wills", b"will")) as mqtt,
        amqp_connection(server.amqp_port, credentials=pika.PlainCredentials(name, "pw")) as amqp,
        stomp_client(server.stomp_port, login=name, passcode="pw") as stomp,
    ):
        watcher.subscribe("wills")
        assert by_http(server, name, "pw")
        assert server.api.patch(f"/users/{name}", json={"apiKey": "add"}).is_success
        assert mqtt.publish("unaffected") == 0
        assert server.api.request("PATCH" if change else "DELETE", f"/users/{name}", json=change).is_success
        assert (mqtt.next().code, mqtt.next()) == (NOT_AUTHORIZED, None)
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
            amqp.sleep(20)
        with pytest.raises(StompRefusal):
            stomp.answer()
        assert by_http(server, name, "pw") == (change == {"roles": ["reader"]})
        watcher.publish("wills", b"no will came before this")
        assert watcher.next().payload == b"no will came before this"


def test_only_an_admin_changes_users_and_never_those_of_the_file(server):
    assert server.api.post("/users", json={"name": "x"}, auth=("env", "from a variable")).status_code == 403
    assert server.api.patch("/users/admin", json={"password": "x"}).status_code == 409
    assert server.api.delete("/users/admin").status_code == 409
    assert "there is no role" in server.api.post("/users", json={"name": "x", "roles": ["root"]}).text
    assert server.api.get("/whoami").json() == {"name": "admin", "roles": ["admin"], "open": False}


def test_no_secret_is_shown(server):
    with PlainMqtt(server.mqtt_port, "admin", "pw") as client:
        device = server.api.get("/overview").json()["device"]
        client.subscribe("answer")
        client.publish(
            f"ecv1/{device}/telemetry-processor/cmd/get-configuration", b"", response_topic="answer"
        )
        answered = client.next().payload.decode()
    for shown in (answered, server.api.get("/config").text, server.api.get("/users").text):
        assert "keyed" in shown
        for secret in (
            '"pw"',
            "from a variable",
            "from a file",
            "argon2",
            hashlib.sha256(b"the key").hexdigest(),
        ):
            assert secret not in shown + server.log()


def test_the_first_user_ends_open_access_and_the_last_cannot_reopen_it(start_server):
    server = start_server()
    with PlainMqtt(server.mqtt_port, "anyone", "anything") as early:
        made = httpx.post(
            f"{server.url}/api/v1/users", json={"name": "a", "roles": ["admin"], "apiKey": "add"}
        )
        assert (early.code, early.next().code) == (0, NOT_AUTHORIZED)
    key = made.json()["apiKey"]
    assert httpx.delete(f"{server.url}/api/v1/users/a", auth=("a", key)).status_code == 409
    server.crash_and_restart()
    assert (by_mqtt(server, "a", key), by_mqtt(server, "a", "anything")) == (True, False)


def test_a_reload_changes_users_and_anonymous_access(start_server):
    ann = {"name": "ann", "password": "pw", "roles": ["client"]}
    server = start_server(
        {"access": {"users": [ADMIN, ann], "allowAnonymous": True, "anonymousRoles": ["client"]}}
    )
    admin, user, nameless = (
        PlainMqtt(server.mqtt_port, *each) for each in (("admin", "pw"), ("ann", "pw"), ())
    )
    assert nameless.publish("a") == 0
    assert httpx.get(f"{server.url}/api/v1/overview").status_code == 403
    assert not by_mqtt(server, "ann", "wrong")
    assert server.reload({"access": {"users": [ADMIN], "rememberLogins": False}, "mqtt": {"sessionsMax": 9}})
    for key in ("mqtt.sessionsMax", "access.rememberLogins"):
        assert f"{key} has changed, which takes effect only after a restart" in server.log()
    assert (user.next().code, nameless.next().code, admin.publish("a")) == (NOT_AUTHORIZED, NOT_AUTHORIZED, 0)


def test_a_listener_beyond_loopback_needs_users(tmp_path):
    off = ["--amqp", "off", "--stomp", "off", "--http", "off"]
    result = run_headrace("serve", "--mqtt", "0.0.0.0:0", *off, cwd=tmp_path)
    assert result.returncode == 2
    assert "mqtt.listen" in result.stderr and "allowAnonymous" in result.stderr


COUNTED_HASHING = """
import argon2
real = argon2.PasswordHasher.verify
def verify(*arguments):
    with open("hashed", "a") as tally:
        tally.write(".")
    return real(*arguments)
argon2.PasswordHasher.verify = verify
"""


def test_a_thousand_devices_return_after_a_crash_with_no_hashing(start_server, tmp_path):
    cheap = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
    users = [{"name": f"d{n}", "passwordHash": cheap.hash(f"p{n}"), "roles": ["client"]} for n in range(1000)]
    boss = {"name": "boss", "passwordHash": cheap.hash("pw"), "roles": ["admin"]}
    access = {"users": [*users, boss], "rememberLoginsSecret": "s" * 32}
    config = {"access": access, "mqtt": {"connectTimeoutSeconds": 120}}
    server = start_server(config, env=sabotaged(tmp_path, COUNTED_HASHING))

    def hashes_after_a_stampede():
        for start in (0, 500):  # in two halves, for a test process with 1024 descriptors
            fleet = [
                PlainMqtt(server.mqtt_port, f"d{n}", f"p{n}", wait=False) for n in range(start, start + 500)
            ]
            assert {each.next().code for each in fleet} == {0}
            for each in fleet:
                each.socket.close()
        twins = [PlainMqtt(server.mqtt_port, "boss", "pw", wait=False) for _ in range(20)]
        assert {each.next().code for each in twins} == {0}
        return len((server.folder / "hashed").read_text())

    assert hashes_after_a_stampede() == 1001
    server.crash_and_restart()
    assert hashes_after_a_stampede() == 1002  # an admin's password is never written down
    assert not by_mqtt(server, "d1", "p2")
