"""One user's permissions in one vhost."""

from headrace.access.patterns import name_covers
from headrace.access.principal import DEFAULT_EXCHANGE, SERVER_NAMED
from headrace.broker.message import TOPIC_EXCHANGE
from headrace.broker.routing.keys import swap_separators
from headrace.config.converting.conversion import Block, Conversion
from headrace.config.converting.name_patterns import NamePatterns
from headrace.config.converting.rabbitmq_definitions import TopicPermission, VhostPermission


def vhost_permissions(
    place: str, given: VhostPermission, on_topics: list[TopicPermission], conversion: Conversion
) -> list[Block]:
    def note(text: str) -> None:
        conversion.note(place, f"{given.user!r} in {given.vhost!r}: {text}")

    def patterns_of(expression: str) -> list[str]:
        found = NamePatterns(expression)
        if not found.is_exact:
            note(
                f"{expression!r} is narrowed to {found.patterns[:8]}{' and more' * (len(found.patterns) > 8)}"
            )
        return found.patterns

    def covers(verb: str, name: str) -> bool:
        return any(name_covers(each, name) for each in names[verb])

    def topics(verb: str) -> list[str]:
        limit = next((each for each in on_topics if each.exchange == TOPIC_EXCHANGE), None)
        if limit is None:
            return ["#"]
        expression = getattr(limit, verb).replace("{username}", given.user).replace("{vhost}", given.vhost)
        filters = {each: _topic_filter(each, verb) for each in patterns_of(expression)}
        for pattern in [each for each, made in filters.items() if made is None]:
            note(f"the routing keys {pattern!r} are no topic filter, and are left out")
        return [each for each in filters.values() if each]

    names = {verb: patterns_of(getattr(given, verb)) for verb in ("configure", "write", "read")}
    private = SERVER_NAMED + "*"
    has_private = covers("configure", private) and covers("read", private)
    # Here a connection may bind its own queue without a permission on it.
    may_listen = not has_private or covers("write", private)
    if not may_listen:
        note("it may read server-named queues but not bind them, so it may now bind nothing")
    made: list[Block] = []
    for verb, patterns in names.items():
        if not patterns:
            continue
        made.append({"allow": [verb], "queues": patterns})
        if verb != "read" or may_listen:
            is_sender = verb == "write" and covers(verb, DEFAULT_EXCHANGE)
            made[-1]["exchanges"] = list(dict.fromkeys(patterns + [DEFAULT_EXCHANGE] * is_sender))
            if verb != "configure" and covers(verb, TOPIC_EXCHANGE) and (filters := topics(verb)):
                made[-1]["topics"] = filters
    if not made:
        return []
    if names["write"] and not covers("write", DEFAULT_EXCHANGE):
        made.append({"deny": ["write"], "exchanges": [DEFAULT_EXCHANGE]})
    if not has_private:
        made.append({"deny": ["configure"], "queues": [private]})
    for limit in on_topics:
        verbs = [verb for verb in ("write", "read") if NamePatterns(getattr(limit, verb)).patterns != ["*"]]
        if verbs and limit.exchange != TOPIC_EXCHANGE:
            note(f"only amq.topic has rights by key, so it may not {' or '.join(verbs)} {limit.exchange!r}")
            made.append({"deny": verbs, "exchanges": [limit.exchange.replace("{", "*") or DEFAULT_EXCHANGE]})
    return made


def _topic_filter(pattern: str, verb: str) -> str | None:
    """Reading is judged by the binding key, and `a.#` is one that `a.*` lets through."""
    if pattern == "*":
        return "#"
    stem = pattern.removesuffix(".*")
    if set(stem) & set("*+#"):
        return None
    return swap_separators(stem) + ("" if stem == pattern else "/#" if verb == "read" else "/+/#")
