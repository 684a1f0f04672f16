"""The management API of routes and sources, both the file's and those in the store."""

from headrace.api.management.definitions import Definitions, Yaml
from headrace.api.management.drafts import add_route_drafts, add_source_drafts
from headrace.api.management.framework import ManagementApi
from headrace.api.management.routes import RouteControl, add_routes
from headrace.api.management.sources import add_sources
from headrace.api.management.versions import add_versions
from headrace.config.documents import line_of, parse_document
from headrace.config.yaml_documents import render_yaml
from headrace.server.parts import Parts

_YAML = Yaml(parse_document, render_yaml, line_of)


def manage_definitions(api: ManagementApi, parts: Parts, control: RouteControl) -> None:
    routes = Definitions(parts.stored_routes, _YAML, parts.broker)
    add_routes(api, control, routes, parts.broker)
    add_versions(api, routes)
    add_route_drafts(api, routes, control, parts.stored_routes.plan, parts.clock)
    sources = Definitions(parts.stored_sources, _YAML, parts.broker)
    add_sources(api, parts.sources, sources)
    add_versions(api, sources)
    add_source_drafts(api, sources)
