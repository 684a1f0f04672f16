"""E-mail and chat, against an SMTP server and HTTP mocks on loopback."""

import asyncio
import email.policy

import pytest
from aiosmtpd.controller import Controller

from headrace.access.outbound import OutboundPolicy
from headrace.twins.outbound import Unreachable
from headrace.wires.apprise.client import AppriseProcesses
from tests.support.endpoint import Endpoint
from tests.support.ports import reserve_port

TEXT = "<b>5 > 4</b> & é"


def notify(url, port, timeout_ms=120_000):
    """Only `port` of loopback may be called."""
    sender = AppriseProcesses(OutboundPolicy([f"127.0.0.1:{port}"]).refusal)
    asyncio.run(sender.notify(url, "too hot", TEXT, "failure", timeout_ms))


class Mailbox(list):
    async def handle_DATA(self, _server, _session, envelope):
        self.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


def test_an_e_mail_arrives_and_its_text_stays_text():
    mailbox, port = Mailbox(), reserve_port()
    server = Controller(mailbox, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        notify(f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=plant@example.com&to=ann@example.com", port)
    finally:
        server.stop()
    [(recipients, message)] = mailbox
    assert (recipients, message["Subject"]) == (["ann@example.com"], "too hot")
    assert (message.get_content_type(), message.get_content().strip()) == ("text/plain", TEXT)


def test_a_chat_message_arrives_and_a_redirect_is_judged_too():
    with Endpoint() as chat, Endpoint() as elsewhere:
        notify(f"mmost://127.0.0.1:{chat.server_port}/s3cret", chat.server_port)
        request = chat.next()
        assert request.path == "/hooks/s3cret" and "too hot" in request.body["text"]
        chat.answer = (307, b"", {"Location": elsewhere.url})
        with pytest.raises(
            Unreachable, match=f"access.outbound refuses 127.0.0.1 port {elsewhere.server_port}"
        ):
            notify(f"json://127.0.0.1:{chat.server_port}/s3cret", chat.server_port)
        assert elsewhere.requests.empty()


def test_a_failure_names_no_secret_and_an_attempt_has_a_time_limit():
    with Endpoint(500) as chat:
        url = f"json://ann:s3cret@127.0.0.1:{chat.server_port}/s3cret"
        with pytest.raises(Unreachable) as failure:
            notify(url, chat.server_port)
        assert str(failure.value) == f"Apprise could not deliver it to 127.0.0.1 port {chat.server_port}"
        chat.open.clear()
        with pytest.raises(Unreachable, match="no answer within 200 ms"):
            notify(url, chat.server_port, 200)
