"""Takes command requests from the bus, and sends their replies."""

from collections.abc import Callable
from typing import Any

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.routing.binding import Destination
from headrace.routes.edgecommons import uns
from headrace.routes.edgecommons.announcements import Announcer
from headrace.routes.edgecommons.commands import CommandVerbs, addressee, inbox_filters
from headrace.routes.edgecommons.site import Site
from headrace.routes.formats import payloads
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.items.item import ENVELOPE, PLAIN, Item, Unprocessable
from headrace.routes.targets.addressing import topic_fault
from headrace.routes.targets.delivery import server_message

_AUDITED = {"pause": "route.pause", "resume": "route.resume", "flush": "route.flush"}
_CONFIG_PUSH = "set-config"  # of edgecommons' config component, which expects no answer from us


class CommandInbox(Destination):
    def __init__(
        self,
        namespace: Namespace,
        commands: CommandVerbs,
        announcer: Announcer,
        has_route: Callable[[str], bool],
    ) -> None:
        super().__init__("commands")
        self._namespace = namespace
        self._runtime = namespace.runtime
        self._commands = commands
        self._announcer = announcer
        self._has_route = has_route
        self._site: Site | None = None

    def listen(self, site: Site | None) -> None:
        """Subscribes to this site's command topics. None unsubscribes."""
        self._site = site
        self._namespace.unbind_all(self)
        for topic_filter in [] if site is None else inbox_filters(site):
            self._namespace.bind(self._namespace.topics, self, topic_filter, is_filter=True)

    def put(self, message: Message) -> bool:
        if not message.via.startswith(VIA_PREFIX):
            self._runtime.gate.soon(lambda: self._handle(message))
        return True

    def _handle(self, message: Message) -> None:
        site = self._site
        if site is None:
            return
        if not message.topic.startswith(site.base_topic + "/"):
            self._announcer.republish(message.topic.rpartition("/cmd/")[2])
            return
        route, verb = addressee(message.topic, site)
        request = _request(message, verb)
        is_ours = verb != _CONFIG_PUSH and (route is None or self._has_route(route))
        if request is None or not is_ours:
            self._runtime.count_drop("command_ignored")
            return

        def reply(answer: dict[str, Any]) -> None:
            self._audit(message, verb, route, answer)
            try:
                self._reply(message, request, verb, answer, site)
            except (Unprocessable, BrokerError):
                self._runtime.count_drop("command_reply_failed")

        self._commands.answer(verb, route, _arguments(request), reply)

    def _audit(self, message: Message, verb: str, route: str | None, answer: dict[str, Any]) -> None:
        if verb == "reload-config":
            self._runtime.audit(message.sender, "config.reload" if answer["ok"] else "config.refuse", "", "")
        elif verb in _AUDITED and answer["ok"]:
            changed = answer["result"].get("paused", answer["result"].get("resumed", [route or "*"]))
            for each in changed:
                self._runtime.audit(message.sender, _AUDITED[verb], "", each)

    def _reply(self, message: Message, request: Item, verb: str, answer: dict[str, Any], site: Site) -> None:
        """Replies to the envelope's `reply_to`, or else to the response topic of MQTT 5."""
        header, asked = _header(request), message.properties or Properties()
        topic, correlation_id = header.get("reply_to") or asked.reply_topic, header.get("correlation_id")
        if topic is None:
            return
        if not isinstance(topic, str) or topic_fault(topic) or uns.reserved_class(topic, site.with_site):
            raise Unprocessable("no reply can be sent there")
        envelope = self._announcer.envelope(
            verb, answer, correlation_id if isinstance(correlation_id, str) else None
        )
        now_ms = self._runtime.clock.now_ms()
        reply = server_message(
            topic,
            payloads.encode(Item(topic, now_ms, request.encoding, envelope, "command")),
            now_ms,
            1,
            VIA_PREFIX,
        )
        if asked.correlation_id is not None:
            reply.properties = Properties()
            reply.properties.correlation_id = asked.correlation_id
        self._namespace.publish(self._namespace.topics, reply)


def reply_address(message: Message) -> str | None:
    """The topic that a command's envelope wants its reply on."""
    request = _request(message, message.topic.partition("/cmd/")[2], any_name=True)
    topic = None if request is None else _header(request).get("reply_to")
    return topic if isinstance(topic, str) and topic else None


def _request(message: Message, verb: str, any_name: bool = False) -> Item | None:
    """An envelope must be named for its verb. Plain JSON, or no payload at all, needs only the topic."""
    try:
        request = payloads.decode(message.topic, message.time_ms, message.body or b"{}")
    except Unprocessable:
        return None
    if request.encoding == PLAIN and isinstance(request.body, dict) and "header" in request.body:
        request = Item(request.topic, request.received_ms, ENVELOPE, {"body": None, **request.body})
    is_cleared_retained = message.retain and not message.body
    is_named = any_name or request.encoding == PLAIN or _header(request).get("name") == verb
    return request if verb and is_named and not is_cleared_retained else None


def _header(request: Item) -> dict[str, Any]:
    header = request.envelope.get("header")
    return header if isinstance(header, dict) else {}


def _arguments(request: Item) -> Any:
    body = request.body
    return body["payload"] if isinstance(body, dict) and "verb" in body and "payload" in body else body
