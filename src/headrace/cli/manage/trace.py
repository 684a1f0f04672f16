"""`headrace trace`."""

import json
from typing import Annotated, Any

from cyclopts import Parameter

from headrace.cli.exits import EXIT_BAD_INPUT, fail
from headrace.cli.manage.client import DEFAULT_SERVER, ApiClient, ServerOptions
from headrace.cli.manage.messages import Count, Timeout, polls
from headrace.cli.manage.output import console, note, payload_text, printable

_STYLES = {
    **dict.fromkeys(("dropped", "unrouted", "refused", "dead-lettered", "failed", "raised"), "bold red"),
    **dict.fromkeys(("skipped", "delayed", "ignored"), "yellow"),
    **dict.fromkeys(("written", "delivered", "notified", "appended", "published"), "green"),
}
_PAYLOAD_CHARS_MAX = 300
_QUIET_S = 1.0


def trace(
    *,
    topic: str | None = None,
    client: str | None = None,
    entity: str | None = None,
    losses: Annotated[bool, Parameter(negative="")] = False,
    count: Count = None,
    timeout: Timeout = None,
    server: ServerOptions = DEFAULT_SERVER,
) -> None:
    """Follow messages step by step: where each was queued, dropped, folded, written and notified.

    Parameters
    ----------
    topic
        An MQTT filter.
    client
        The publisher's client id, or its AMQP connection's name.
    entity
        The id of the twin that a message is written to, or is meant for.
    losses
        Show only the messages that are dropped, refused or fail somewhere.
    """
    selection = {
        name: text for name, text in (("topic", topic), ("client", client), ("entity", entity)) if text
    }
    if not selection:
        fail("give --topic, --client or --entity; --topic '#' is everything", EXIT_BAD_INPUT)
    api, journeys = ApiClient(server), _Journeys(count, server.json)
    with api.lease("/traces", selection | {"losses": losses}) as path:
        note(f"Tracing {' and '.join(f'{name} {text}' for name, text in selection.items())}. Ctrl-C stops.")
        for steps in polls(api, path, timeout, _QUIET_S):
            if not journeys.show(steps) and len(journeys.numbers) == count:  # the last one has come to rest
                return
        if count is not None and len(journeys.numbers) < count:
            fail(f"{len(journeys.numbers)} of {count} messages came in {timeout:g} s")


class _Journeys:
    def __init__(self, count_max: int | None, as_json: bool) -> None:
        self.numbers: dict[str, int] = {}
        self._count_max = count_max
        self._as_json = as_json
        self._console = console()
        self._last_shown = 0

    def show(self, steps: list[dict[str, Any]]) -> bool:
        """Returns whether any of them was of a message that is shown."""
        for step in steps:
            if len(self.numbers) != self._count_max:
                self.numbers.setdefault(step["message"], len(self.numbers) + 1)
        wanted = [step for step in steps if step["message"] in self.numbers]
        for step in sorted(wanted, key=lambda step: self.numbers[step["message"]]):
            if self._as_json:
                print(json.dumps(step), flush=True)
            else:
                self._print(self.numbers[step["message"]], step)
        return bool(wanted)

    def _print(self, number: int, step: dict[str, Any]) -> None:
        from rich.text import Text

        outcome, detail = step["outcome"], printable(step["detail"])
        if step["content"] is not None:
            payload = payload_text(step["content"]["payload"])
            payload = payload if len(payload) <= _PAYLOAD_CHARS_MAX else payload[:_PAYLOAD_CHARS_MAX] + "…"
            lines = Text.assemble((f"#{number} {step['time']} {detail}\n", "bold"), (f"  {payload}", "dim"))
        else:
            heading = "" if number == self._last_shown else f"#{number}, later\n"
            verdict = (f"  {outcome:<13} ", _STYLES.get(outcome, ""))
            lines = Text.assemble((heading, "bold"), verdict, f"{printable(step['place'])}: {detail}")
        self._console.print(lines, soft_wrap=True)
        self._last_shown = number
