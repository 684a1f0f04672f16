"""Checks JWTs against an OIDC provider's key set, which is fetched when first needed and then hourly."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import msgspec

from headrace.access.config import OidcConfig, require_safe_url
from headrace.access.passwords import Busy
from headrace.core.clock import Clock

if TYPE_CHECKING:
    import jwt

log = logging.getLogger(__name__)

Fetch = Callable[[str], Awaitable[bytes]]  # raises `OSError`

TOKEN_BYTES_MAX: Final = 16_384
# No HMAC algorithms: the key set is public, so anyone could sign with a secret that is made from it.
_ALGORITHMS: Final = (
    *(kind + size for kind in ("RS", "PS", "ES") for size in ("256", "384", "512")),
    "EdDSA",
)
_KEYS_FRESH_MS: Final = 3_600_000
_REFETCH_PAUSE_MS: Final = 5000
_CLOCK_SKEW_S: Final = 30
_LIFE_MS_MAX: Final = 366 * 86_400_000


class Claims(NamedTuple):
    user: str
    roles: list[str]
    expires_ms: int


def looks_like_token(secret: bytes) -> bool:
    return secret.startswith(b"ey") and secret.count(b".") == 2 and len(secret) <= TOKEN_BYTES_MAX


class Tokens:
    def __init__(self, config: OidcConfig, fetch: Fetch, clock: Clock) -> None:
        self.config = config
        self._fetch = fetch
        self._clock = clock
        self._keys: list[jwt.PyJWK] = []
        self._tried_ms: int | None = None
        self._fetched_ms = 0
        self._fetching = asyncio.Lock()

    async def check(self, token: bytes) -> Claims | None:
        """Raises `Busy` while there is no key set."""
        if self._tried_ms is None:
            await asyncio.to_thread(__import__, "jwt")  # too slow an import for the loop
        import jwt

        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError("its algorithm is not accepted")
            key = await self._key(header.get("kid"))
            if key is None:
                raise jwt.InvalidKeyError("its key is not in the key set")
            config = self.config
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                {"require": ["exp", "iss", "aud"]},
                audience=config.audience,
                issuer=config.issuer,
                leeway=_CLOCK_SKEW_S,
            )
            return self._claims(claims)
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            log.info("a token was refused: %r", str(error)[:200])
            return None

    def _claims(self, claims: dict[str, Any]) -> Claims:
        user, roles = claims.get(self.config.user_claim), _claim(claims, self.config.roles_claim)
        if not isinstance(user, str) or not user:
            raise ValueError(f"it has no {self.config.user_claim} claim")
        listed = roles.split() if isinstance(roles, str) else roles if isinstance(roles, list) else []
        expires_ms = min(int(float(claims["exp"]) * 1000), self._clock.now_ms() + _LIFE_MS_MAX)
        return Claims(user, [role for role in listed if isinstance(role, str)], expires_ms)

    async def _key(self, key_id: object) -> "jwt.PyJWK | None":
        if self._find(key_id) is None or self._clock.monotonic_ms() - self._fetched_ms > _KEYS_FRESH_MS:
            async with self._fetching:
                if self._tried_ms is None or self._clock.monotonic_ms() - self._tried_ms > _REFETCH_PAUSE_MS:
                    await self._refetch()
        if not self._keys:
            raise Busy("the OIDC key set cannot be fetched")
        return self._find(key_id)

    def _find(self, key_id: object) -> "jwt.PyJWK | None":
        return next((key for key in self._keys if key_id in (None, key.key_id)), None)

    async def _refetch(self) -> None:
        import jwt

        try:
            url = self.config.jwks_url
            if url is None:
                discovery = self.config.issuer.rstrip("/") + "/.well-known/openid-configuration"
                url = str(msgspec.json.decode(await self._fetch(discovery), type=dict)["jwks_uri"])
                require_safe_url(url)
            keys = jwt.PyJWKSet.from_dict(msgspec.json.decode(await self._fetch(url), type=dict)).keys
            self._keys = [key for key in keys if key.key_type != "oct" and key.public_key_use != "enc"]
        # PyJWT raises many kinds of error for a malformed set, and a login is waiting.
        except Exception as error:
            log.warning("cannot fetch the OIDC key set, so the keys that are known stay in use: %s", error)
            # Try again in five minutes. Until then, logins with a known key do not wait for a fetch.
            self._fetched_ms = self._clock.monotonic_ms() - _KEYS_FRESH_MS + 300_000
        else:
            self._fetched_ms = self._clock.monotonic_ms()
        self._tried_ms = self._clock.monotonic_ms()


def _claim(claims: dict[str, Any], name: str) -> Any:
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
