"""The errors of NGSI-LD (clauses 5.5.2 and 6.3.2). The detail names the member at fault."""

from typing import Any

ERROR_TYPES = "https://uri.etsi.org/ngsi-ld/errors/"

_QUOTED_CHARACTERS_MAX = 120


class NgsiError(Exception):
    status = 500
    title = "Internal error"
    name = "InternalError"

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail

    def problem(self) -> dict[str, Any]:
        return {
            "type": ERROR_TYPES + self.name,
            "title": self.title,
            "status": self.status,
            "detail": self.detail,
        }


class InvalidRequest(NgsiError):
    status, name, title = 400, "InvalidRequest", "The request is not well formed"


class BadRequestData(NgsiError):
    status, name, title = 400, "BadRequestData", "The request's data is not valid"


class Forbidden(NgsiError):
    status, name, title = 403, "Forbidden", "The user may not do this"


class TooManyResults(NgsiError):
    status, name, title = 403, "TooManyResults", "The query has too many results"


class TooComplexQuery(NgsiError):
    status, name, title = 403, "TooComplexQuery", "The query is too complex"


class ResourceNotFound(NgsiError):
    status, name, title = 404, "ResourceNotFound", "The resource was not found"


class NonexistentTenant(NgsiError):
    status, name, title = 404, "NonexistentTenant", "The tenant does not exist"


class AlreadyExists(NgsiError):
    status, name, title = 409, "AlreadyExists", "The resource already exists"


class Conflict(NgsiError):
    status, name, title = 409, "Conflict", "The operation conflicts with the current state"


class OperationNotSupported(NgsiError):
    status, name, title = 422, "OperationNotSupported", "The operation is not supported"


class LdContextNotAvailable(NgsiError):
    status, name, title = 504, "LdContextNotAvailable", "A remote @context is not available"


def out_of_time(limit_s: float) -> TooComplexQuery:
    return TooComplexQuery(
        f"the query ran past its limit of {limit_s:g} s; narrow it, or raise twins.queryTimeout"
    )


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= _QUOTED_CHARACTERS_MAX else text[:_QUOTED_CHARACTERS_MAX] + "…"


class DamagedRow(Exception):
    """An entity's stored row does not match its checksum."""
