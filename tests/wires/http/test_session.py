"""The HTTP wire, over real sockets."""

import asyncio
import socket

import httpx
import pytest
import websockets

from headrace.access.principal import Principal
from headrace.core.gate import Gate
from headrace.core.loop_clock import LoopClock
from headrace.wires.http.config import HttpConfig
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Response
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.service import HttpService
from headrace.wires.http.session import HttpSession
from headrace.wires.tcp import Listener

LIMITS = {"url_bytes_max": 200, "header_bytes_max": 1000, "body_bytes_max": 100_000}


class Echo:
    """A wire that answers each read in capitals."""

    def __init__(self, link, site):
        self.link, self.site = link, site

    def receive(self, data):
        if data == b"bye":
            self.link.close()
        elif data == b"flood":
            self.link.send(bytes(2 << 20))
        else:
            self.link.send(data.upper())

    def drained(self):
        self.site.events.append("drained")

    def stop(self, reason):
        self.link.close()

    def closed(self):
        self.site.events.append("closed")

    def describe(self):
        return {"protocol": "echo"}


class Site:
    def __init__(self, **settings):
        self.commits = []
        self.events = []
        self.gate = Gate(LoopClock(), self.commits.append, self.events.append)
        router = HttpRouter()
        for name in ("slow", "timed", "write", "fail", "stream", "endless", "broken"):
            router.add("GET", f"/{name}", getattr(self, name))
        router.add("POST", "/echo/{text}", self.echo)
        router.add("GET", "/echo/{text}", self.echo)
        self.service = HttpService(HttpConfig(**LIMITS | settings), router, self.gate, self.admit)
        self.service.websocket("/ws", ["echo"], lambda link, request: Echo(link, self))
        self.listener = Listener(self.gate, lambda link: HttpSession(link, self.service), self.service.config)
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"

    async def __aenter__(self):
        await self.listener.serve([self.socket], None)
        return self

    async def __aexit__(self, *_):
        self.listener.stop_reading()
        await self.listener.close("stopping")
        await self.service.close()

    async def connect(self):
        return await asyncio.open_connection(*self.socket.getsockname())

    async def exchange(self, data):
        reader, writer = await self.connect()
        writer.write(data)
        writer.write_eof()
        answer = await reader.read()
        writer.close()
        return answer

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.005)

    async def admit(self, request):
        if request.headers.get("authorization") == "nobody":
            raise HttpError(401, "who?", {"WWW-Authenticate": "Basic"})
        request.principal = Principal(request.headers.get("authorization", ""))

    async def echo(self, request):
        text = request.params["text"]
        return Response(200, f"[{text}{request.principal.name}]".encode() + request.body, {"X-Text": text})

    async def slow(self, request):
        await asyncio.sleep(0.02)
        return Response(200, b"[slow]")

    async def timed(self, request):
        try:
            async with asyncio.timeout(float(request.query["s"])):
                await asyncio.Event().wait()
        except TimeoutError:
            return Response(504)

    async def write(self, request):
        self.gate.changed()
        return Response(204)

    async def fail(self, request):
        raise KeyError("a secret")

    async def stream(self, request):
        async def parts():
            for part in (b"one", b"", b"two"):
                yield part

        return Response(stream=parts())

    async def endless(self, request):
        async def parts():
            try:
                while True:
                    self.events.append("part")
                    yield bytes(1 << 20)
            finally:
                self.events.append("ended")

        return Response(stream=parts())

    async def broken(self, request):
        async def parts():
            yield b"half"
            raise OSError("the export failed")

        return Response(stream=parts())


@pytest.fixture
async def site():
    async with Site() as site:
        yield site


@pytest.fixture
async def client(site):
    async with httpx.AsyncClient(base_url=f"http://{site.address}", trust_env=False) as client:
        yield client


def get(path, headers=""):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n{headers}\r\n".encode()


async def test_a_connection_is_kept_for_many_requests(site, client):
    for text in "abc":
        assert (await client.get(f"/echo/{text}")).text == f"[{text}]"
    assert site.listener.accepted == 1
    assert site.service.responses == {200: 3}


async def test_pipelined_answers_keep_their_order_around_a_handler_that_waits(site):
    paths = ["/echo/0", "/slow", *(f"/echo/{number}" for number in range(1, 200))]
    answer = (await site.exchange(b"".join(map(get, paths)))).decode()
    assert [part.split("]")[0] for part in answer.split("[")[1:]] == [path.split("/")[-1] for path in paths]


async def test_a_request_is_read_wherever_it_is_split(site):
    request = (
        b"POST /echo/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n2\r\ndy\r\n0\r\nT: 1\r\n\r\n"
    )
    reader, writer = await site.connect()
    for cut in range(1, len(request)):
        writer.write(request[:cut])
        await asyncio.sleep(0.001)
        writer.write(request[cut:])
        assert (await reader.readuntil(b"[a]body")).startswith(b"HTTP/1.1 200")
    writer.close()


async def test_no_answer_leaves_before_its_commit_is_on_disk(site, client):
    answer = asyncio.create_task(client.get("/write"))
    await site.until(lambda: site.commits)
    await asyncio.sleep(0.05)
    assert not answer.done()
    site.commits.pop()()
    assert (await answer).status_code == 204


async def test_a_handler_that_never_waits_costs_no_task(site, client):
    await client.get("/echo/a")
    tasks = asyncio.all_tasks()
    await client.get("/echo/b")
    assert asyncio.all_tasks() == tasks
    assert not site.service.runner.waiting


@pytest.mark.parametrize("seconds", [0, 0.01])
async def test_a_timeout_works_from_a_handlers_first_step(client, seconds):
    assert (await client.get(f"/timed?s={seconds}")).status_code == 504
    assert (await client.get("/slow")).text == "[slow]"


async def test_100_continue_is_sent_before_the_body(site):
    reader, writer = await site.connect()
    writer.write(b"POST /echo/a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"hi")
    assert (await reader.readuntil(b"[a]hi")).startswith(b"HTTP/1.1 200")
    writer.close()


async def test_an_offer_of_h2c_is_declined_and_its_body_is_kept(site):
    offer = b"POST /echo/a HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi"
    answer = await site.exchange(offer + get("/echo/b"))
    assert b"[a]hi" in answer
    assert answer.endswith(b"[b]")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not http\r\n\r\n", 400),
        (b"POST /echo/a HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"POST /echo/a HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (get("/echo/%ff"), 400),
        (get("/" + "a" * 200), 414),
        (get("/echo/a", f"Big: {'b' * 1000}\r\n"), 431),
        (b"POST /echo/a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 100001\r\n\r\n", 413),
        (b"POST /echo/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n20000\r\n" + bytes(0x20000), 413),
        (b"POST /echo/a HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 501),
        (get("/echo/a", "Expect: wonders\r\n"), 417),
        (get("/nowhere"), 404),
        (get("/ws"), 426),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_bad_request_is_refused(site, client, sent, status):
    assert (await site.exchange(sent)).startswith(b"HTTP/1.1 %d " % status)
    assert (await client.get("/echo/a")).status_code == 200


async def test_a_header_that_never_ends_is_refused(site):
    reader, writer = await site.connect()
    writer.write(b"GET /echo/a HTTP/1.1\r\nBig: ")
    await asyncio.sleep(0.01)
    writer.write(b"b" * 5000)
    assert await reader.readline() == b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    writer.close()


async def test_a_client_that_sends_all_of_a_large_body_still_reads_the_refusal(client):
    answer = await client.post("/echo/a", content=bytes(8 << 20))
    assert answer.status_code == 413
    assert "http.bodyBytesMax" in answer.json()["detail"]


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (b"GET /ec", [b"408"]),
        (b"POST /echo/a HTTP/1.1\r\nContent-Length: 5\r\n\r\nab", [b"408"]),
        (get("/echo/a"), [b"200"]),
        (get("/timed?s=0.3"), [b"504"]),
    ],
)
async def test_a_silent_client_is_closed(sent, statuses):
    async with Site(header_timeout_secs=0.1, idle_timeout_secs=0.1) as site:
        early = socket.create_connection(site.socket.getsockname())
        early.sendall(sent)  # before the site accepts it and its timer starts
        reader, writer = await asyncio.open_connection(sock=early)
        assert [part[:3] for part in (await reader.read()).split(b"HTTP/1.1 ")[1:]] == statuses
        writer.close()


async def test_http_1_0_closes_unless_it_asks_to_stay(site):
    assert b"Connection: close" in await site.exchange(b"GET /echo/a HTTP/1.0\r\n\r\n")
    kept = await site.exchange(b"GET /echo/a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" + get("/echo/b"))
    assert kept.endswith(b"[b]")


async def test_head_has_the_length_and_no_body(site):
    answer = await site.exchange(b"HEAD /echo/abc HTTP/1.1\r\n\r\n")
    assert answer.endswith(b"Content-Length: 5\r\n\r\n")


async def test_users_text_cannot_start_a_header(client):
    answer = await client.get("/echo/a%0D%0ASet-Cookie:%20x")
    assert answer.headers["x-text"] == "a%0D%0ASet-Cookie: x"
    assert "set-cookie" not in answer.headers


async def test_a_failing_handler_is_a_500_that_tells_nothing(client):
    answer = await client.get("/fail")
    assert answer.status_code == 500
    assert "secret" not in answer.text


async def test_admission_names_the_user_or_refuses(site, client):
    assert (await client.get("/echo/a", headers={"Authorization": "ada"})).text == "[aada]"
    refused = await client.get("/echo/a", headers={"Authorization": "nobody"})
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Basic")
    with pytest.raises(websockets.InvalidStatus, match="401"):
        await websockets.connect(f"ws://{site.address}/ws", additional_headers={"Authorization": "nobody"})


async def test_a_stream_is_chunked_and_the_connection_goes_on(site, client):
    assert (await client.get("/stream")).text == "onetwo"
    assert (await client.get("/echo/a")).text == "[a]"
    assert site.listener.accepted == 1


async def test_a_stream_that_fails_is_seen_to_be_cut(client):
    with pytest.raises(httpx.RemoteProtocolError):
        await client.get("/broken")


async def test_a_stream_waits_for_its_reader_and_ends_when_that_leaves(site):
    reader, writer = await site.connect()
    writer.write(get("/endless"))
    await reader.readline()
    await asyncio.sleep(0.2)
    assert len(site.events) < 40
    writer.transport.abort()
    await site.until(lambda: "ended" in site.events)


async def test_a_websocket_carries_another_wire(site):
    async with websockets.connect(f"ws://{site.address}/ws", subprotocols=["other", "echo"]) as peer:
        assert peer.subprotocol == "echo"
        await peer.send(b"abc")
        assert await peer.recv() == b"ABC"
        await peer.send("text")
        assert await peer.recv() == "TEXT"
        await (await peer.ping())
        [connection] = site.listener.connections
        assert connection.session.describe() == {"protocol": "echo", "transport": "websocket"}
    await site.until(lambda: site.events == ["closed"])


async def test_a_websocket_passes_on_congestion_and_closing(site):
    async with websockets.connect(f"ws://{site.address}/ws", max_size=None) as peer:
        await peer.send(b"flood")
        assert len(await peer.recv()) == 2 << 20
        await site.until(lambda: "drained" in site.events)
        await peer.send(b"bye")
        with pytest.raises(websockets.ConnectionClosedOK):
            await peer.recv()


async def test_a_websocket_refuses_an_unknown_subprotocol_and_a_large_message(site):
    with pytest.raises(websockets.InvalidStatus, match="400"):
        await websockets.connect(f"ws://{site.address}/ws", subprotocols=["other"])
    async with websockets.connect(f"ws://{site.address}/ws") as peer:
        await peer.send(bytes(100_001))
        await peer.wait_closed()
        assert peer.close_code == 1009
