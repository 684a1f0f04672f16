"""The `receivers` of the config file. No error quotes a URL or a header, since those hold secrets."""

import logging
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from headrace.core.settings import Settings, duration_ms
from headrace.twins.alarms.life_cycle import Alarm, Severity
from headrace.twins.receivers.notice import FIELDS
from headrace.twins.receivers.templates import compiled, filled

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OWN_HEADERS = ("content-length", "transfer-encoding", "connection", "host")


class WebhookConfig(Settings, frozen=True):
    """An HTTP request with a JSON body."""

    url: Annotated[str, Meta(description="Where it is sent.")]
    method: Annotated[Literal["POST", "PUT"], Meta(description="The request's HTTP method.")] = "POST"
    headers: Annotated[dict[str, str], Meta(description="Further headers. Each value is a template.")] = {}
    body: Annotated[
        dict[str, Any] | list[Any] | None,
        Meta(description="The JSON to send, in which each text is a template. Default: all the fields."),
    ] = None

    def __post_init__(self) -> None:
        if not _is_http_url(self.url):
            raise ValueError("`url` must be an http or https URL")
        if urlsplit(self.url).username is not None and "authorization" in map(str.lower, self.headers):
            raise ValueError("give a user in `url` or an Authorization header, but not both")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
                raise ValueError(f"headers: {name!r} is not a header that can be set")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"headers.{name}: a value must be one line of ASCII")
            _check_template(f"headers.{name}", value)
        _check_template("body", self.body)


class AppriseConfig(Settings, frozen=True):
    """An e-mail or a chat message. It needs `headrace[apprise]`."""

    url: Annotated[str, Meta(description="One Apprise URL, such as mailtos://… or slack://….")]
    title: Annotated[str, Meta(description="Template of the title or subject.")] = "{title}"
    text: Annotated[str, Meta(min_length=1, description="Template of the text.")] = "{text}"

    def __post_init__(self) -> None:
        _check_template("title", self.title)
        _check_template("text", self.text)
        try:
            import apprise
        except ImportError:
            raise ValueError("it needs a further package: pip install 'headrace[apprise]'") from None
        logging.getLogger("apprise").disabled = True  # it quotes the URLs that it cannot read
        if apprise.Apprise.instantiate(self.url) is None:
            raise ValueError("Apprise cannot use this `url`; `apprise --dry-run -vv -b x URL` says why")


class MatchConfig(Settings, frozen=True):
    """The alarms that a receiver hears of. An empty list matches all."""

    severities: Annotated[list[Severity], Meta(description="Their severities.")] = []
    names: Annotated[list[str], Meta(description="The names of their rules.")] = []
    routes: Annotated[list[str], Meta(description="The ids of their routes.")] = []
    namespaces: Annotated[list[str], Meta(description="Their namespaces.")] = []

    def matches(self, alarm: Alarm) -> bool:
        return (
            (not self.severities or alarm.severity in self.severities)
            and (not self.names or alarm.name in self.names)
            and (not self.routes or alarm.route in self.routes)
            and (not self.namespaces or alarm.namespace in self.namespaces)
        )


class FloodConfig(Settings, frozen=True):
    """When notices are gathered into a summary."""

    notices_max: Annotated[
        int,
        Meta(
            ge=1,
            le=10_000,
            description="The most single notices in `within`, and the most that may wait to be sent.",
        ),
    ] = 10
    within: Annotated[
        str, Meta(description="The time over which notices are counted, and which one summary covers.")
    ] = "1m"

    def __post_init__(self) -> None:
        _check_durations(within=self.within)


class ReceiverConfig(Settings, frozen=True):
    """Someone who is told of alarms. It has exactly one of `webhook` and `apprise`."""

    id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,128}$", description="Its name, which must be unique.")]
    webhook: Annotated[WebhookConfig | None, Meta(description="Call a URL.")] = None
    apprise: Annotated[AppriseConfig | None, Meta(description="Send e-mail or chat through Apprise.")] = None
    match: Annotated[MatchConfig, Meta(description="The alarms that it is told of.")] = field(
        default_factory=MatchConfig
    )
    events: Annotated[
        tuple[Literal["raised", "cleared", "acknowledged"], ...],
        Meta(min_length=1, description="The changes of those alarms that it is told of."),
    ] = ("raised",)
    repeat_every: Annotated[
        str | None,
        Meta(description="Tell again this often, until the alarm is acknowledged. Default: never."),
    ] = None
    flood: Annotated[FloodConfig, Meta(description="When one summary is sent in place of many notices.")] = (
        field(default_factory=FloodConfig)
    )
    timeout: Annotated[str, Meta(description="The time limit of one attempt.")] = "30s"
    retry_first: Annotated[str, Meta(description="The wait after one failure. It doubles each time.")] = "1s"
    retry_longest: Annotated[str, Meta(description="The longest wait between attempts.")] = "1m"

    def __post_init__(self) -> None:
        if (self.webhook is None) == (self.apprise is None):
            raise ValueError("a receiver has exactly one of `webhook` and `apprise`")
        _check_durations(timeout=self.timeout, retryFirst=self.retry_first, retryLongest=self.retry_longest)
        if self.repeat_every is not None:
            _check_durations(repeatEvery=self.repeat_every)


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_template(key: str, document: Any) -> None:
    try:
        filled(compiled(document, FIELDS), dict.fromkeys(FIELDS))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{key}: {error}") from None


def _check_durations(**durations: str) -> None:
    for key, text in durations.items():
        if not duration_ms(text):
            raise ValueError(f"`{key}` must be above zero")
