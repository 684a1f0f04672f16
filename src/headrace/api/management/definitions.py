"""Routes and sources as documents that can be saved, deleted, and restored to an earlier version.

Each belongs to either the config file or the store. A change names the version that it is based on, so that
nobody overwrites a change that they have not seen.
"""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any, Final, Literal, NamedTuple, Protocol

import msgspec
from msgspec import Meta

from headrace.access.principal import Principal
from headrace.api.management.framework import Input, ManagementCall, View, shown, time_text
from headrace.api.management.messages import namespace_of
from headrace.broker.broker import Broker
from headrace.broker.persistence.versioned_records import Version, VersionedRecords
from headrace.core.gate import Action
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.permissions.rights import NotPermitted
from headrace.wires.http.errors import HttpError

Document = dict[str, Any]
Owner = Literal["file", "store"]
_DEPTH_MAX: Final = 32


class DefinitionConflict(ConfigError):
    """A change that conflicts with another definition, or with a newer version."""


class Editor(Protocol):
    """Applies changes to routes, or to sources. A refusal is a `ConfigError`, and changes nothing."""

    noun: str
    name_key: str
    bytes_max: int
    stored: VersionedRecords

    def in_file(self, name: str) -> tuple[str, Document] | None:
        """Its namespace and settings, if the config file has it."""

    def fault(self, name: str) -> str | None:
        """Why a stored one does not run."""

    def check(self, document: Document, user: Principal) -> list[str]:
        """Returns its warnings."""

    async def resolve(self, document: Document) -> str:
        """The address that it may connect to, if it connects anywhere."""

    def prepare(self, version: Version) -> Action:
        """The step that puts it in force, once it is stored."""


class Yaml(NamedTuple):
    parse: Callable[[str], Any]
    render: Callable[[Any], str]
    line_of: Callable[[str, str], int | None]


class Draft(Input):
    config: Annotated[Document | None, Meta(description="Its settings, as in the config file.")] = None
    text: Annotated[str | None, Meta(description="The same as YAML or JSON, in place of `config`.")] = None


class Definition(View):
    """`fault` is why a stored one does not run. Secrets read `***`."""

    owner: Owner
    version: int | None
    config: Document
    text: str
    fault: str | None = None
    warnings: list[str] = []


class Fault(View):
    key: str
    cause: str
    line: int | None


class Checked(View):
    """`config` and `text` are the draft in both spellings, if it could be read."""

    config: Document | None
    text: str | None
    fault: Fault | None = None
    warnings: list[str] = []


class Definitions:
    def __init__(self, editor: Editor, yaml: Yaml, broker: Broker) -> None:
        self.editor = editor
        self.area = f"{editor.noun}s"
        self._yaml = yaml
        self._broker = broker

    def running_version(self, namespace: str, name: str) -> int | None:
        """The running version's number. None if it is from the config file, or does not run."""
        version = self.editor.stored.current(namespace, name)
        return None if version is None or self.editor.fault(name) else version.number

    def faulty(self, namespace: str) -> list[tuple[Version, str]]:
        own = (each for each in self.editor.stored.all_current() if each.namespace == namespace)
        return [(version, fault) for version in own if (fault := self.editor.fault(version.name))]

    async def definition(self, call: ManagementCall, name: str) -> Definition:
        if (version := self.editor.stored.current(call.namespace, name)) is not None:
            return await self.shown(call, version)
        namespace, document = self.editor.in_file(name) or (None, {})
        if namespace != call.namespace:
            raise HttpError(404, f"there is no {self.editor.noun} {shown(name)}")
        config = redacted(without_blanks(document))
        return Definition("file", None, config, await asyncio.to_thread(self._yaml.render, config))

    async def shown(self, call: ManagementCall, version: Version) -> Definition:
        """It holds no secret of the server's, so whoever may change it sees all of it."""
        is_current = version is self.editor.stored.current(version.namespace, version.name)
        fault, config = self.editor.fault(version.name) if is_current else None, version.document()
        if not call.may("configure", "management", self.area):
            config = redacted(config)
        text = await asyncio.to_thread(self._yaml.render, config)
        return Definition("store", version.number, config, text, fault)

    def version(self, call: ManagementCall, name: str, number: str) -> Version:
        history = self.editor.stored.history(call.namespace, name)
        found = next((each for each in history if str(each.number) == number), None)
        if found is None or found.is_deletion:
            kept = ", ".join(str(each.number) for each in history if not each.is_deletion) or "none"
            raise HttpError(404, f"{shown(name)} has no version {shown(number)}; it has: {kept}")
        return found

    async def checked(self, call: ManagementCall, draft: Draft) -> Checked:
        checked = Checked(None, draft.text)
        try:
            checked.config = await self.read(draft)
            if draft.text is None:
                checked.text = await asyncio.to_thread(self._yaml.render, checked.config)
            checked.warnings = self.editor.check(self.in_namespace(call, checked.config), call.principal)
        except ConfigError as error:
            text = checked.text
            line = (
                await asyncio.to_thread(self._yaml.line_of, text, error.key) if text and error.key else None
            )
            checked.fault = Fault(error.key, error.cause, line)
        return checked

    async def read(self, draft: Draft) -> Document:
        if (draft.config is None) == (draft.text is None):
            raise HttpError(400, "give either `config` or `text`")
        too_large = ConfigError("", f"a {self.editor.noun} may take {self.editor.bytes_max >> 10} KiB")
        document: Any = draft.config
        if draft.text is not None:
            if len(draft.text) > self.editor.bytes_max:
                raise too_large
            document = await asyncio.to_thread(self._yaml.parse, draft.text)
        if not isinstance(document, dict):
            raise ConfigError(
                "", f"expected the keys of one {self.editor.noun}, such as `{self.editor.name_key}:`"
            )
        if _size(document, "", 0, self.editor.bytes_max) > self.editor.bytes_max:
            raise too_large
        try:
            return msgspec.json.decode(msgspec.json.encode(document), type=Document)
        except (TypeError, ValueError) as error:
            raise ConfigError("", f"it holds what JSON cannot: {error}") from None

    def in_namespace(self, call: ManagementCall, document: Document) -> Document:
        if document.get("namespace", call.namespace) != call.namespace:
            raise ConfigError("namespace", f"it differs from the request's, which is {shown(call.namespace)}")
        if call.namespace != DEFAULT_NAMESPACE:
            document = document | {"namespace": call.namespace}
        return document

    async def save(
        self, call: ManagementCall, name: str, document: Document, base: int | None, note: str
    ) -> Definition:
        editor, key = self.editor, self.editor.name_key
        self._require_free(call, name, base)
        if document.get(key, name) != name or name == ".":
            cause = "`.` cannot be in a URL" if name == "." else f"it differs from the URL's {shown(name)}"
            raise ConfigError(key, cause)
        document = self.in_namespace(call, {key: name} | document)
        warnings = editor.check(document, call.principal)
        address = await editor.resolve(document)
        self._require_free(call, name, base)  # another may have saved meanwhile
        version = self._next(call, name, note, msgspec.json.encode(document), address)
        editor.stored.require_room(version)
        self._commit(call, version)
        return msgspec.structs.replace(await self.shown(call, version), warnings=warnings)

    def delete(self, call: ManagementCall, name: str, base: int | None) -> None:
        current = self.editor.stored.current(call.namespace, name)
        if current is None:
            if (self.editor.in_file(name) or ("",))[0] == call.namespace:
                raise self._owned_by_file(name)
            raise HttpError(404, f"there is no {self.editor.noun} {shown(name)}")
        self._require_base(call, name, current.number if base is None else base)
        self._commit(call, self._next(call, name, "", b"", ""))

    def _require_free(self, call: ManagementCall, name: str, base: int | None) -> None:
        namespace_of(self._broker, call)
        if self.editor.in_file(name) is not None:
            raise self._owned_by_file(name)
        for each in self.editor.stored.all_current():
            if each.name == name and each.namespace != call.namespace:
                raise HttpError(409, f"another namespace has a {self.editor.noun} {shown(name)}; rename this")
        self._require_base(call, name, base)

    def _owned_by_file(self, name: str) -> HttpError:
        what = f"the {self.editor.noun} {shown(name)}"
        return HttpError(409, f"{what} belongs to the config file; change it there, or choose another name")

    def _require_base(self, call: ManagementCall, name: str, base: int | None) -> None:
        history, what = self.editor.stored.history(call.namespace, name), f"{self.editor.noun} {shown(name)}"
        current = self.editor.stored.current(call.namespace, name)
        if current is not None and base is None:
            raise HttpError(409, f"there already is a {what}; to change it, give `version` {current.number}")
        if base != (None if current is None else current.number):
            if not history:
                raise HttpError(412, f"there is no stored {what}; leave out `version` to add it")
            last = history[-1]
            change = "deleted" if last.is_deletion else f"saved version {last.number} of"
            when = time_text(last.time_ms)
            raise HttpError(
                412, f"{last.user} {change} the {what} at {when}; you started from version {base}"
            )
        if current is not None:
            # The new version inherits the old one's backlog and state, so the user needs the old one's rights
            # too.
            try:
                self.editor.check(current.document(), call.principal)
            except ConfigError as error:
                if isinstance(error, NotPermitted) or not self.editor.fault(name):
                    raise

    def _next(self, call: ManagementCall, name: str, note: str, encoded: bytes, address: str) -> Version:
        history = self.editor.stored.history(call.namespace, name)
        number, now_ms = history[-1].number + 1 if history else 1, self._broker.runtime.clock.now_ms()
        user, author = call.principal.name or "anonymous", tuple(call.principal.ticket())
        return Version(call.namespace, name, number, now_ms, user, note, encoded, address, author)

    def _commit(self, call: ManagementCall, version: Version) -> None:
        apply = self.editor.prepare(version)
        self.editor.stored.add(version)
        apply()
        call.audit_detail = f"version {version.number}"


def _size(value: Any, key: str, depth: int, room: int) -> int:
    """Its approximate length as JSON. It stops past `room`, since YAML aliases can make that huge."""
    if depth > _DEPTH_MAX:
        raise ConfigError("", f"it is nested more than {_DEPTH_MAX} deep")
    if isinstance(value, dict):
        if list(value) in (["fromEnv"], ["fromFile"]):
            raise ConfigError(key, "only the config file may read the server's environment or files")
        members = [(f"{key}.{name}".lstrip("."), len(name) + 4, each) for name, each in value.items()]
    elif isinstance(value, list):
        members = [(f"{key}[{index}]", 1, each) for index, each in enumerate(value)]
    else:
        return len(str(value))
    size = 2
    for member_key, label_size, member in members:
        if size <= room:
            size += label_size + _size(member, member_key, depth + 1, room - size)
    return size


def without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_blanks(member) for name, member in value.items() if member is not None}
    return [without_blanks(member) for member in value] if isinstance(value, list | tuple) else value
