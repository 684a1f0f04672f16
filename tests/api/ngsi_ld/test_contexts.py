import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from uuid import uuid4

import pytest

from tests.support.server import run_headrace, wait_until
from tests.support.tenant import PUMP, Tenant, done, link, prop, refused

FLOW = "urn:x:flow"
TERMS = {"@context": {"flow": FLOW}}
CORE = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context{}.jsonld"


class Host(ThreadingHTTPServer):
    """Serves @contexts. Its answers wait while `open` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.base = f"http://127.0.0.1:{self.server_port}/{uuid4()}"
        self.pages, self.asked, self.open = {}, Counter(), threading.Event()
        self.open.set()

    def put(self, name, document, status=200, **headers):
        self.pages[name] = (
            status,
            headers,
            document if isinstance(document, bytes) else json.dumps(document).encode(),
        )
        return f"{self.base}/{name}"

    def handle_error(self, *_):
        """The server under test may hang up."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.asked[name] += 1
        self.server.open.wait()
        status, headers, body = self.server.pages[name]
        self.send_response(status)
        for header, value in headers.items():
            self.send_header(header.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host():
    with Host() as serving:
        threading.Thread(target=serving.serve_forever, args=(0.01,)).start()
        yield serving
        serving.open.set()
        serving.shutdown()


@pytest.fixture
def pump(ngsi):
    ngsi.create(**{FLOW: 1})
    return ngsi


def read(ngsi, url):
    return ngsi.get(f"/entities/{PUMP}", headers=link(url))


def name_under(ngsi, url):
    [name] = done(read(ngsi, url), 200).json().keys() - {"id", "type"}
    return name


def stored(url):
    return f"/jsonldContexts/{quote(url, safe='')}"


@pytest.mark.parametrize("version", ["", "-v1.3", "-v1.6", "-v1.8", "-v1.9"])
def test_the_core_contexts_are_built_in(pump, version):
    assert name_under(pump, CORE.format(version)) == FLOW
    assert done(pump.get(stored(CORE.format(version))), 200).json()["@context"]["id"] == "@id"


def test_nested_redirected_and_alternate_contexts_are_loaded_once(pump, host):
    host.put("terms", TERMS)
    host.put(
        "page",
        b"<html>",
        Content_Type="text/html",
        Link='<terms>; rel="alternate"; type="application/ld+json"',
    )
    host.put("moved", b"", 302, Location="page")
    url = host.put("outer", {"@context": ["moved", CORE.format("-v1.8")]})
    assert name_under(pump, url) == name_under(pump, url) == "flow"
    assert host.asked == dict.fromkeys(["outer", "moved", "page", "terms"], 1)
    assert url in read(pump, url).headers["Link"]
    assert url in pump.get("/jsonldContexts?kind=Cached").json()


@pytest.mark.parametrize(
    ("document", "status", "refusal"),
    [
        (TERMS, 404, (504, "LdContextNotAvailable", "404")),
        (b" " * (5 << 20), 200, (504, "LdContextNotAvailable", "longer than")),
        (b"<html>", 200, (400, "BadRequestData", "does not hold JSON")),
        ({"flow": FLOW}, 200, (400, "BadRequestData", "no @context")),
        ({"@context": [7]}, 200, (400, "BadRequestData", "expected a URL")),
        ({"@context": {"flow": 7}}, 200, (400, "BadRequestData", "flow")),
        ({"@context": "terms"}, 200, (400, "BadRequestData", "includes itself")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_trap_4_a_failed_load_is_not_remembered(pump, host, document, status, refusal):
    url = host.put("terms", document, status)
    refused(read(pump, url), *refusal)
    host.put("terms", TERMS)
    assert name_under(pump, url) == "flow"


def test_only_http_is_loaded(pump, tmp_path):
    (path := tmp_path / "terms.json").write_text(json.dumps(TERMS))
    refused(read(pump, path.as_uri()), 504, "LdContextNotAvailable", "not an http")


@pytest.mark.parametrize(
    "members",
    [
        {"@context": {"Pump": {"@id": "urn:x:Pump", "@context": {"flow": FLOW}}}},
        {"@context": {}, "flow": prop(1, **TERMS)},
    ],
)
def test_trap_3_a_scoped_or_embedded_context_is_refused(ngsi, members):
    body = json.dumps({"id": PUMP, "type": "Pump", **members})
    refused(
        ngsi.post("/entities", content=body, headers={"Content-Type": "application/ld+json"}),
        naming="@context",
    )


def test_a_slow_host_delays_nobody_else(pump, host):
    url, other = host.put("terms", TERMS), pump.post("/jsonldContexts", json=TERMS).headers["Location"]
    host.open.clear()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(name_under, pump, url) for _ in range(3)]
        wait_until(lambda: host.asked)
        pump.create("urn:x:meanwhile")
        assert name_under(pump, str(pump.base_url.join(other))) == "flow"
        assert not any(request.done() for request in waiting)
        host.open.set()
        assert [request.result() for request in waiting] == ["flow"] * 3
    assert host.asked == {"terms": 1}


def test_an_expired_copy_is_renewed_or_else_used(pump, host):
    url = host.put("terms", TERMS, Cache_Control="max-age=1")
    assert name_under(pump, url) == "flow"
    host.put("terms", {"@context": {"rate": FLOW}}, Cache_Control="max-age=1")
    wait_until(lambda: name_under(pump, url) == "rate")
    host.put("terms", b"", 500)
    asked = host.asked["terms"]
    wait_until(lambda: name_under(pump, url) == "rate" and host.asked["terms"] > asked)


def test_5_13_5_reload_replaces_a_copy_only_with_a_good_one(pump, host):
    url = host.put("terms", TERMS)
    assert name_under(pump, url) == "flow"
    for broken in (b"{", {"@context": {"flow": 7}}):
        host.put("terms", broken)
        refused(pump.delete(stored(url), params={"reload": "true"}), 504, "LdContextNotAvailable")
        assert name_under(pump, url) == "flow"
    host.put("terms", {"@context": {"rate": FLOW}})
    done(pump.delete(stored(url), params={"reload": "true"}))
    assert name_under(pump, url) == "rate"
    refused(pump.get(stored(url)), 422, "OperationNotSupported")


def test_trap_19_a_hosted_context_belongs_to_one_tenant(server, pump):
    url = server.url + done(pump.post("/jsonldContexts", json=TERMS), 201).headers["Location"]
    assert done(pump.get(url), 200).json() == TERMS
    assert pump.get("/jsonldContexts?kind=Hosted").json() == [url]
    with Tenant(server.url) as other:
        assert done(other.get("/jsonldContexts?kind=Hosted"), 200).json() == []
        refused(other.get("/entities?type=Pump"), 404, "NonexistentTenant")
        other.create()
        refused(other.get(url), 404, "ResourceNotFound")
        refused(other.delete(url), 404, "ResourceNotFound")
        refused(read(other, url), 504, "LdContextNotAvailable")
    assert name_under(pump, url) == "flow"
    refused(pump.delete(url, params={"reload": "true"}), naming="no cached @context")
    done(pump.delete(url))
    refused(read(pump, url), 504, "LdContextNotAvailable")


def test_downloads_outlive_a_crash_and_preloads_need_no_host(start_server, host, tmp_path):
    cached, preloaded, silent = host.put("terms", TERMS), f"{host.base}/preloaded", f"{host.base}/silent"
    (tmp_path / "terms.json").write_text(json.dumps({"@context": {"rate": FLOW}}))
    server = start_server()
    with Tenant(server.url) as ngsi:
        ngsi.create(**{FLOW: 1})
        assert name_under(ngsi, cached) == "flow"
        host.open.clear()
        server.write_config(
            {"twins": {"contexts": {"preload": {preloaded: "../terms.json"}, "timeout": "200ms"}}}
        )
        server.crash_and_restart()
        assert (name_under(ngsi, cached), name_under(ngsi, preloaded)) == ("flow", "rate")
        assert host.asked == {"terms": 1}
        refused(read(ngsi, silent), 504, "LdContextNotAvailable", "200 ms")


def test_a_preload_is_found_beside_the_config_and_must_be_valid(tmp_path):
    (folder := tmp_path / "etc").mkdir()
    (folder / "terms.json").write_text(json.dumps({"@context": {"flow": 7}}))
    (folder / "h.yaml").write_text("twins: {contexts: {preload: {'http://127.0.0.1/t': terms.json}}}")
    wires = ["--http", "127.0.0.1:0", "--mqtt", "off", "--amqp", "off", "--stomp", "off"]
    result = run_headrace("serve", "-c", "etc/h.yaml", *wires, cwd=tmp_path, timeout=40)
    assert result.returncode
    assert "twins.contexts.preload" in result.stderr
    assert "must map to an IRI" in result.stderr
