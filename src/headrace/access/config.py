"""The `access` block of the config file."""

import ipaddress
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from headrace.access.hashing import is_password_hash
from headrace.access.outbound import parse_rule
from headrace.access.principal import Kind
from headrace.core.settings import Settings

ADMIN = "admin"

_USER_NAME = re.compile(r"[^\s:\x00-\x1f\x7f]([^:\x00-\x1f\x7f]{0,253}[^\s:\x00-\x1f\x7f])?")
_SCOPE = re.compile(r"(/(\+|(\w|\{user\}|\{client\})+))*(/#)?")
_ENTITY_PATTERN_CHARS_MAX = 256
_ORIGIN = re.compile(r"\*|https?://[^/\s]+")

Grant = Literal["peek", "read", "write", "configure"]
Names = tuple[Annotated[str, Meta(min_length=1)], ...]


class Permission(Settings, frozen=True):
    """Allows or denies verbs on names. `{user}` and `{client}` stand for the user's name and client id."""

    allow: Annotated[
        tuple[Grant, ...],
        Meta(description="Some of `read`, `write`, `configure` and `peek`, which reads but takes nothing."),
    ] = ()
    deny: Annotated[
        tuple[Grant, ...], Meta(description="The verbs that are denied. A denial overrides every `allow`.")
    ] = ()
    namespaces: Annotated[
        Names, Meta(description="The namespaces in which it applies. `*` stands for any text.")
    ] = ("*",)
    topics: Annotated[Names, Meta(description="MQTT topic filters. They apply in every protocol.")] = ()
    queues: Annotated[Names, Meta(description="Names of queues and streams.")] = ()
    exchanges: Annotated[Names, Meta(description="Names of exchanges.")] = ()
    entity_types: Annotated[Names, Meta(description="NGSI-LD types, as the core @context names them.")] = ()
    management: Annotated[Names, Meta(description="Resources under /api/v1, such as `routes`.")] = ()
    devices: Annotated[
        Names, Meta(description="With `write`: devices that a gateway may speak for on its own topics.")
    ] = ()
    entity_ids: Annotated[
        Names, Meta(description="With `allow`: only the entities with such an id. `*` stands for any text.")
    ] = ()
    scopes: Annotated[
        Names, Meta(description="With `allow`: only the entities in such a scope, as in `/City/North/#`.")
    ] = ()
    dollar_topics: Annotated[
        bool, Meta(description="With `false`, a filter that starts with a wildcard leaves out `$` topics.")
    ] = True

    def __post_init__(self) -> None:
        if bool(self.allow) == bool(self.deny):
            raise ValueError("a permission has either `allow` or `deny`, such as `allow: [read]`")
        names = [name for each in self.by_kind().values() for name in each]
        names += (*self.entity_types, *self.entity_ids, *self.scopes)
        if self.deny and self.is_for_some_entities:
            raise ValueError("entityIds and scopes go with `allow`; a denial holds for whole entityTypes")
        if any(len(name) > _ENTITY_PATTERN_CHARS_MAX for name in (*self.entity_ids, *self.scopes)):
            raise ValueError(
                f"a pattern of entityIds or scopes has at most {_ENTITY_PATTERN_CHARS_MAX} characters"
            )
        for scope in self.scopes:
            if not _SCOPE.fullmatch(scope):
                raise ValueError(f"{scope!r} is no scope such as /City/North, /City/+/Park or /City/#")
        if not names:
            raise ValueError("name some topics, queues, exchanges, entityTypes, devices or management")
        for name in (*names, *self.namespaces):
            for placeholder in set(re.findall(r"\{\w+\}", name)) - {"{user}", "{client}"}:
                raise ValueError(f"{placeholder} is no placeholder; there are {{user}} and {{client}}")
        for topic in self.topics:
            levels = topic.split("/")
            if "#" in levels[:-1] or any(len(level) > 1 and set(level) & set("+#") for level in levels):
                raise ValueError(f"{topic!r} is no topic filter: + is a whole level, and # the last one")
            if "*" in levels:
                raise ValueError(f"{topic!r}: in topics write + for one level and # for the rest, not *")

    @property
    def is_for_some_entities(self) -> bool:
        return bool(self.entity_ids or self.scopes)

    def by_kind(self) -> dict[Kind, tuple[str, ...]]:
        return {
            "topic": self.topics,
            "queue": self.queues,
            "exchange": self.exchanges,
            "entityType": () if self.is_for_some_entities else self.entity_types,
            "device": self.devices,
            "management": self.management,
        }


class Role(Settings, frozen=True):
    name: Annotated[
        str,
        Meta(pattern=r"^[\w.:/-]{1,100}\Z", description="The name by which a user's `roles` refer to it."),
    ]
    permissions: Annotated[tuple[Permission, ...], Meta(description="What it allows and denies.")] = ()
    client_ids: Annotated[
        Names,
        Meta(description="The client ids that the role applies to. `{user}` stands for the user's name."),
    ] = ("*",)


def _everywhere(verbs: tuple[Grant, ...], management: tuple[str, ...]) -> tuple[Permission, ...]:
    return (Permission(verbs, (), ("*",), ("#",), ("*",), ("*",), ("*",), management),)


BUILT_IN_ROLES = (
    Role(ADMIN, _everywhere(("read", "write", "configure"), ("*",))),
    Role("reader", _everywhere(("peek",), ("*",))),
    Role("client", _everywhere(("read", "write", "configure"), ())),
)


class User(Settings, frozen=True, omit_defaults=True):
    name: Annotated[str, Meta(description="The name to log in with. It holds no colon.")]
    roles: Annotated[Names, Meta(description="`admin`, `reader`, `client`, or names under `roles`.")] = ()
    password: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The password. It is best given as `{fromEnv: NAME}` or `{fromFile: PATH}`."),
    ] = None
    password_hash: Annotated[
        str | None, Meta(description="The password's hash, from `headrace user hash` or `headrace convert`.")
    ] = None
    api_key_hashes: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")], ...],
        Meta(description="The SHA-256 of each API key, in hex."),
    ] = ()
    certificate: Annotated[
        bool, Meta(description="A client certificate with this common name logs in as this user.")
    ] = False

    def __post_init__(self) -> None:
        if not _USER_NAME.fullmatch(self.name):
            raise ValueError("a user's name has 1 to 255 characters, no colon, and no space at either end")
        if self.password is not None and self.password_hash is not None:
            raise ValueError("give `password` or `passwordHash`, not both")
        if self.password_hash is not None and not is_password_hash(self.password_hash):
            raise ValueError(
                "passwordHash is no Argon2 hash, nor an imported one; make one with `headrace user hash`"
            )


class OidcConfig(Settings, frozen=True):
    issuer: Annotated[str, Meta(description="The `iss` of the tokens.")]
    audience: Annotated[str, Meta(min_length=1, description="What their `aud` must hold.")]
    jwks_url: Annotated[
        str | None, Meta(description="The key set. Unset: the one in the issuer's discovery document.")
    ] = None
    user_claim: Annotated[str, Meta(description="The claim that names the user.")] = "sub"
    roles_claim: Annotated[
        str, Meta(description="The claim that lists roles. Dots go into objects: `realm_access.roles`.")
    ] = "roles"

    def __post_init__(self) -> None:
        require_safe_url(self.jwks_url or self.issuer)


class OutboundConfig(Settings, frozen=True):
    """A rule is an address, a network such as `10.0.0.0/8`, `loopback`, `private` or `*`, and perhaps
    `:port`. The narrowest rule that matches decides. Link-local addresses are always refused,
    and on a server with users so is loopback, unless a rule allows it by name or address."""

    allow: Annotated[
        Names,
        Meta(
            description="The addresses that may be called. If any are listed, an address that matches no "
            "rule is "
            "refused."
        ),
    ] = ()
    deny: Annotated[Names, Meta(description="The addresses that may not be called.")] = ()

    def __post_init__(self) -> None:
        for rule in (*self.allow, *self.deny):
            parse_rule(rule)


class AccessConfig(Settings, frozen=True):
    users: Annotated[tuple[User, ...], Meta(description="Users besides those of `headrace user`.")] = ()
    roles: Annotated[tuple[Role, ...], Meta(description="Roles besides the built-in three.")] = ()
    allow_anonymous: Annotated[
        bool, Meta(description="Serve clients that do not log in, even beyond loopback or beside users.")
    ] = False
    anonymous_roles: Annotated[
        Names | None,
        Meta(
            description="The roles of clients that do not log in. Unset: `admin` while there are no users, "
            "then none."
        ),
    ] = None
    certificate_roles: Annotated[
        Names, Meta(description="The roles of a valid client certificate whose name is no user's.")
    ] = ()
    oidc: Annotated[OidcConfig | None, Meta(description="Accept this provider's JWTs.")] = None
    origins: Annotated[
        Names, Meta(description="Other sites whose pages may use the HTTP port, as `https://host`, or `*`.")
    ] = ()
    hosts: Annotated[
        Names, Meta(description="Public DNS names under which HTTP is served without a login, or `*`.")
    ] = ()
    outbound: Annotated[
        OutboundConfig,
        Meta(description="The addresses that notifications, @context downloads and federation may call."),
    ] = field(default_factory=OutboundConfig)
    remember_logins: Annotated[
        bool, Meta(description="Keep a fast hash of devices' verified passwords over a restart.")
    ] = True
    remember_logins_secret: Annotated[
        Annotated[str, Meta(min_length=32)] | None,
        Meta(
            description="The secret for the hashes of `rememberLogins`. By default it is random, and lasts "
            "until "
            "the machine restarts."
        ),
    ] = None
    login_failures_per_minute_max: Annotated[
        int,
        Meta(
            gt=0,
            description="The most failed logins a minute for one user and address. Further ones are refused "
            "unchecked.",
        ),
    ] = 30
    audit_events_max: Annotated[
        int, Meta(gt=0, le=1_000_000, description="How many events of each category the audit log keeps.")
    ] = 10_000
    requests_per_second_max: Annotated[
        Annotated[int, Meta(gt=0)] | None,
        Meta(
            description="The most HTTP requests a second of one user or anonymous address. Further ones get "
            "429."
        ),
    ] = None

    def __post_init__(self) -> None:
        roles = [role.name for role in (*BUILT_IN_ROLES, *self.roles)]
        for what, names in (("roles", roles), ("users", [user.name for user in self.users])):
            seen: set[str] = set()
            for name in names:
                if name in seen:
                    raise ValueError(f"two {what} have the name {name!r}; rename one")
                seen.add(name)
        for listed in (self.anonymous_roles or (), self.certificate_roles, *(u.roles for u in self.users)):
            self.require_roles(listed)
        if self.anonymous_roles is not None and not self.allow_anonymous:
            raise ValueError("anonymousRoles needs `allowAnonymous: true`")
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is no origin; write https://host or https://host:port, no path")

    def require_roles(self, names: tuple[str, ...]) -> None:
        known = [role.name for role in (*BUILT_IN_ROLES, *self.roles)]
        for name in names:
            if name not in known:
                raise ValueError(f"there is no role {name[:100]!r}; choose from {', '.join(known)}")


def require_safe_url(url: str) -> None:
    """Keys must come over TLS, since anyone who could change them in transit could log in as any user."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname or "")):
        raise ValueError(f"{url!r} must be an https URL")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
