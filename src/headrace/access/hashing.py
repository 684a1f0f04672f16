"""How secrets are stored. A key is random, so a fast hash is enough; a password is not."""

import hashlib
import secrets


def hash_password(password: bytes) -> str:
    """Argon2id with 19 MiB and two passes. It takes tens of milliseconds, so call it in a thread."""
    import argon2

    return argon2.PasswordHasher(time_cost=2, memory_cost=19_456, parallelism=1).hash(password)


def password_matches(password_hash: str, password: bytes) -> bool:
    import argon2

    try:
        return argon2.PasswordHasher().verify(password_hash, password)
    except (argon2.exceptions.VerificationError, argon2.exceptions.InvalidHashError):
        return False


def new_api_key() -> str:
    return "hr_" + secrets.token_urlsafe(32)


def hash_api_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()
