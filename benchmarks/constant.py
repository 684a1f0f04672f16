"""The peer of the twins' rows: an ASGI application that does no work."""

BODY = b'{"id":"urn:ngsi-ld:Pump:1","type":"Pump"}'
HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(BODY))]


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    await send({"type": "http.response.body", "body": BODY})
