"""What a conversion has made so far, and what it has had to leave out."""

import io
import json
import re
from typing import Any

import msgspec
from ruamel.yaml import YAML

from headrace.access.config import User
from headrace.config.loading import to_config

Block = dict[str, Any]


class Conversion:
    def __init__(self) -> None:
        self.document: Block = {}
        self.access: Block = {}
        self.notes: list[str] = []
        self._roles: dict[str, str] = {}  # names, by what they allow

    def note(self, place: str, text: str) -> None:
        self.notes.append(" ".join(f"{place}: {text}".split()))

    def fits(self, place: str, what: str, block: Block, kind: type) -> bool:
        """A block that our config would refuse is noted."""
        try:
            msgspec.convert(block, kind)
        except msgspec.ValidationError as error:
            self.note(place, f"{what} is left out: {error}")
            return False
        return True

    def role(self, name: str, permissions: list[Block], **more: list[str]) -> list[str]:
        """The name of a role with these permissions, which may be an earlier one; none for none."""
        if not permissions:
            return []
        key = json.dumps([permissions, more])
        if key not in self._roles:
            roles = self.access.setdefault("roles", [])
            self._roles[key] = f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:80]}-{len(roles) + 1}"
            roles.append({"name": self._roles[key], "permissions": permissions, **more})
        return [self._roles[key]]

    def add_user(self, place: str, user: Block) -> None:
        if self.fits(place, f"the user {user['name']!r}", user, User):
            self.access.setdefault("users", []).append(user)
            if not user["roles"]:
                self.note(place, f"the user {user['name']!r} may do nothing, and so is refused at login")

    def text(self) -> str:
        """Raises `ConfigError` rather than return what a server would refuse."""
        if not self.access.keys() & {"users", "certificateRoles", "allowAnonymous"}:
            self.note("access", "nobody can log in; add users")
            self.access |= {"allowAnonymous": True, "anonymousRoles": []}  # with no users, loopback is open
        document = self.document | {"access": self.access}
        to_config(document)
        heading = ["What has no equal, or differs:", *(f"- {each}" for each in self.notes)]
        comments = "".join(f"# {_printable(line)}\n" for line in heading) if self.notes else ""
        yaml, output = YAML(typ="safe", pure=True), io.StringIO()
        yaml.width = 4096
        yaml.allow_unicode = False  # escapes keep a name whole, whatever the terminal's encoding
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(json.loads(json.dumps(document)), output)  # a list that is used twice would become an alias
        return comments + output.getvalue()


def _printable(text: str) -> str:
    return "".join(each if each.isascii() and each.isprintable() else ascii(each)[1:-1] for each in text)
