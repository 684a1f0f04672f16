"""How secrets are stored. A key is random, so a fast hash is enough; a password is not."""

import base64
import hashlib
import hmac
import re
import secrets
from typing import Final

RABBITMQ_PREFIX: Final = "$rabbitmq$"

_ARGON2: Final = re.compile(r"\$argon2(id|i|d)\$v=\d+\$m=\d+,t=\d+,p=\d+\$[A-Za-z0-9+/]+\$[A-Za-z0-9+/]+")
# `$6$` is SHA-512 of the password and the salt, and `$7$` is PBKDF2 with its count of rounds.
_MOSQUITTO: Final = re.compile(
    r"\$(?:6|7\$([1-9][0-9]{0,6}))\$((?:[A-Za-z0-9+/]{4}){1,32}(?:[A-Za-z0-9+/]{2}==)?)\$([A-Za-z0-9+/]{86}==)"
)
# Four bytes of salt, and the digest of the salt and the password. The length tells the algorithm.
_RABBITMQ: Final = re.compile(r"\$rabbitmq\$([A-Za-z0-9+/]{27}=|[A-Za-z0-9+/]{48}|[A-Za-z0-9+/]{91}=)")
_RABBITMQ_ALGORITHMS: Final = {20: "md5", 36: "sha256", 68: "sha512"}


def is_password_hash(text: str) -> bool:
    return bool(_ARGON2.fullmatch(text)) or is_imported(text)


def is_imported(password_hash: str) -> bool:
    """Whether it is in Mosquitto's or RabbitMQ's form, which is quick to guess against."""
    return bool(_MOSQUITTO.fullmatch(password_hash) or _RABBITMQ.fullmatch(password_hash))


def hash_password(password: bytes) -> str:
    """Argon2id with 19 MiB and two passes. It takes tens of milliseconds, so call it in a thread."""
    import argon2

    return argon2.PasswordHasher(time_cost=2, memory_cost=19_456, parallelism=1).hash(password)


def password_matches(password_hash: str, password: bytes) -> bool:
    if found := _MOSQUITTO.fullmatch(password_hash):
        salt, digest = base64.b64decode(found[2]), base64.b64decode(found[3])
        if found[1] is None:
            return hmac.compare_digest(digest, hashlib.sha512(password + salt).digest())
        return hmac.compare_digest(digest, hashlib.pbkdf2_hmac("sha512", password, salt, int(found[1])))
    if found := _RABBITMQ.fullmatch(password_hash):
        whole = base64.b64decode(found[1])
        made = hashlib.new(_RABBITMQ_ALGORITHMS[len(whole)], whole[:4] + password)
        return hmac.compare_digest(whole[4:], made.digest())
    import argon2

    try:
        return argon2.PasswordHasher().verify(password_hash, password)
    except (argon2.exceptions.VerificationError, argon2.exceptions.InvalidHashError):
        return False


def new_api_key() -> str:
    return "hr_" + secrets.token_urlsafe(32)


def hash_api_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()
