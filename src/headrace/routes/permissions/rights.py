"""What a user needs to define a route: the right to do by hand all that the route could do."""

import re
from collections.abc import Iterator

from headrace.access.principal import Kind, Principal, Verb
from headrace.core.settings import ConfigError
from headrace.routes.config import RouteConfig
from headrace.routes.edgecommons import uns
from headrace.routes.items.keys import KeyTemplate
from headrace.routes.permissions.server_files import script_files
from headrace.routes.plan import Destinations, RoutePlan
from headrace.routes.scripts.config import ScriptConfig
from headrace.routes.targets.addressing import LOCAL, NORTHBOUND, STREAM, TWIN

_EVERY = "*"
_ONE_LEVEL, _ANY_LEVELS = "\0", "\1"

_Need = tuple[str, Verb, str, Kind, str]  # the config key that needs it, then the arguments of `may`


class NotPermitted(ConfigError):
    """A setting that needs a permission which its author lacks."""


def refuse_server_files(route: RouteConfig) -> None:
    """Call it before the route is planned, since planning reads those files and runs Python modules."""
    for index, stage in enumerate(route.pipeline):
        if stage.python is not None:
            cause = "a Python stage runs with all the server's rights, so only the config file may have one"
            raise ConfigError(f"pipeline[{index}].python", cause)
    for key, _ in script_files(route):
        raise ConfigError(key, "only the config file may name the server's files; give the script's `source`")


def require_rights(user: Principal, plan: RoutePlan, destinations: Destinations) -> None:
    """Raises `NotPermitted`."""
    for key, verb, namespace, kind, name in _needs(plan, destinations):
        require(user, key, verb, namespace, kind, name)


def require(user: Principal, key: str, verb: Verb, namespace: str, kind: Kind, name: str) -> None:
    if not (user.unrestricted or user.may(verb, namespace, kind, name)):
        what = "every entity type" if kind == "entityType" else f"the {kind} {name[:120]!r}"
        where = "every namespace" if namespace == _EVERY else f"the namespace {namespace[:120]!r}"
        raise NotPermitted(key, f"user {user.name!r} may not {verb} {what} in {where}")


def _needs(plan: RoutePlan, destinations: Destinations) -> Iterator[_Need]:
    config, home = plan.config, plan.config.namespace
    for topic_filter in plan.filters:
        yield "subscribe", "read", home, "topic", topic_filter
    # A message chooses its twin by id, and that twin may be of any type.
    of_twins = plan.context.twin_config.namespace
    for index, stage in enumerate(config.pipeline):
        key = f"pipeline[{index}].{stage.kind}"
        if stage.lookup is not None:
            yield key, "read", _namespace(plan, stage.lookup.namespace or of_twins), "entityType", _EVERY
        if stage.alarm is not None:
            yield key, "write", _namespace(plan, of_twins), "entityType", _EVERY
        if stage.sparkplug is not None and stage.sparkplug.rebirth != "never":
            yield key, "write", home, "topic", "spBv1.0/+/NCMD/+"
    if plan.target == TWIN:
        key = "twin.namespace" if of_twins else "target"
        yield key, "write", _namespace(plan, of_twins), "entityType", _EVERY
    elif plan.target == STREAM:
        yield "target", "write", home, "queue", destinations.streams.get((home, plan.stream), plan.stream)
    elif plan.target == NORTHBOUND:  # the bridge logs in as the operator, for all namespaces
        yield "target", "write", _EVERY, "management", "bridges"
    if plan.target in (LOCAL, NORTHBOUND):
        for topic_filter in _published_filters(plan):
            yield "publish.topic", "write", home, "topic", topic_filter


def _namespace(plan: RoutePlan, template: str | None) -> str:
    expanded = plan.context.site.expand(template or plan.config.namespace)
    return _EVERY if "{" in expanded else expanded


def _published_filters(plan: RoutePlan) -> Iterator[str]:
    """Filters that together match every topic that the route can publish to."""
    stages, site = plan.config.pipeline, plan.context.site
    last_chooses = False
    for stage in stages:
        output = stage.script.output if isinstance(stage.script, ScriptConfig) else None
        last_chooses = output is not None or stage.sparkplug is not None
        if output is not None:
            yield site.expand(output.topic)
        elif last_chooses and plan.context.publish_topic is None:
            yield f"{uns.ROOT}/+/+/+/data/+"
    if plan.context.publish_topic is not None:
        yield _as_filter(KeyTemplate(plan.context.publish_topic, lenient=True))
    elif not last_chooses:
        yield from plan.context.filters


def _as_filter(template: KeyTemplate) -> str:
    """The filter for a topic template. Each placeholder fills one level, except for `{topic}`."""
    text = template.join([_ANY_LEVELS if path.text == "topic" else _ONE_LEVEL for path in template.paths])
    levels = ["#" if _ANY_LEVELS in each else "+" if _ONE_LEVEL in each else each for each in text.split("/")]
    return re.sub("#.*", "#", "/".join(levels), flags=re.DOTALL)
