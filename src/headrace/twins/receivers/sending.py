"""Puts a notice on the wire."""

from typing import Final, Protocol

import msgspec

from headrace.core.settings import duration_ms
from headrace.twins.outbound import HttpClient, ServerError, Unreachable, require_success
from headrace.twins.receivers.config import AppriseConfig, ReceiverConfig, WebhookConfig
from headrace.twins.receivers.notice import FIELDS, AlarmNotice
from headrace.twins.receivers.templates import Fields, TextTemplate, compiled, filled

_APPRISE_TYPES: Final = {"critical": "failure", "major": "failure", "minor": "warning", "warning": "warning"}


class AppriseClient(Protocol):
    async def notify(self, url: str, title: str, text: str, kind: str, timeout_ms: int) -> None:
        """`kind` is info, success, warning or failure. Raises `Unreachable`."""


class NoticeSender:
    def __init__(self, http: HttpClient, apprise: AppriseClient) -> None:
        self._http = http
        self._apprise = apprise

    async def send(self, config: ReceiverConfig, notice: AlarmNotice) -> None:
        """Raises `Unreachable` or `Rejected`."""
        if config.webhook is not None:
            await self._call(config.webhook, notice.fields(), duration_ms(config.timeout))
        elif config.apprise is not None:
            await self._notify(config.apprise, notice.fields(), duration_ms(config.timeout))

    async def _call(self, webhook: WebhookConfig, fields: Fields, timeout_ms: int) -> None:
        own = {"content-type": "application/json", "idempotency-key": fields["noticeId"]}
        given = {
            name.lower(): TextTemplate(text, FIELDS).header(fields) for name, text in webhook.headers.items()
        }
        is_default = webhook.body is None
        body = msgspec.json.encode(fields) if is_default else filled(compiled(webhook.body, FIELDS), fields)
        reply = await self._http.request(webhook.method, webhook.url, own | given, body, timeout_ms, 0)
        require_success(reply)

    async def _notify(self, apprise: AppriseConfig, fields: Fields, timeout_ms: int) -> None:
        title = TextTemplate(apprise.title, FIELDS).line(fields)
        text = TextTemplate(apprise.text, FIELDS).text(fields).strip() or fields["text"]
        is_good_news = fields["event"] in ("cleared", "acknowledged")
        kind = "success" if is_good_news else _APPRISE_TYPES.get(fields["severity"], "info")
        try:
            await self._apprise.notify(apprise.url, title, text, kind, timeout_ms)
        except Unreachable as error:  # Apprise does not say whether the service refused this one message
            raise ServerError(str(error), error.timed_out) from None
