"""Builds the @context resolver."""

from pathlib import Path
from typing import Any

from headrace.core.clock import Clock
from headrace.core.settings import ConfigError
from headrace.twins.documents import Documents
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.jsonld.config import ContextsConfig
from headrace.twins.model.jsonld.download import context_in
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.outbound import HttpClient


def open_contexts(
    config: ContextsConfig,
    folder: Path,
    documents: Documents,
    http: HttpClient,
    clock: Clock,
    strict: bool,
    public_url: str,
) -> Contexts:
    preloaded = {url: _read(url, folder / path, strict) for url, path in config.preload.items()}
    return Contexts(config, documents, http, clock, preloaded, strict, public_url)


def _read(url: str, path: Path, strict: bool) -> Any:
    try:
        return context_in(path.read_bytes(), url, strict)
    except (OSError, BadRequestData) as error:
        raise ConfigError("twins.contexts.preload", f"cannot use {path}: {error}") from None
