"""What the caller may do, so that a client offers only that. It asks the checks that guard the resources."""

from typing import Annotated, Final, cast, get_args

from msgspec import Meta

from headrace.access.principal import Kind, Verb
from headrace.api.management.framework import (
    EVERY_NAMESPACE,
    Input,
    ManagementApi,
    ManagementCall,
    View,
    shown,
)
from headrace.wires.http.errors import HttpError

_VERBS: Final[tuple[Verb, ...]] = ("read", "write", "configure")
# In a cluster another process declares these.
_AREAS_OF_TWINS: Final = ("twins", "alarms")


class Checks(Input):
    check: Annotated[
        list[str], Meta(max_length=100, description="`verb:kind:name`, such as `consume:queue:orders`.")
    ] = []


class Rights(View):
    """`management` has the verbs for each area of this API. `checks` answers each `check`."""

    admin: bool
    management: dict[str, list[str]]
    checks: dict[str, bool]


def add_rights(api: ManagementApi) -> None:
    def may_manage(call: ManagementCall, verb: Verb, area: str) -> bool:
        of_area = [each for each in api.operations if each.area == area]
        of_verb = [each for each in of_area if each.needs == verb] or of_area
        per_namespace = not of_verb or any(each.per_namespace for each in of_verb)
        return (call if per_namespace else ManagementCall(call.request, EVERY_NAMESPACE)).may_manage(
            verb, area
        )

    @api.route("GET", "/rights", needs=None)
    async def get_rights(call: ManagementCall, query: Checks) -> Rights:
        """What the caller may do in a namespace."""
        areas = sorted({*_AREAS_OF_TWINS, *(each.area for each in api.operations if each.needs)})
        management: dict[str, list[str]] = {
            area: [verb for verb in _VERBS if may_manage(call, verb, area)] for area in [*areas, "namespaces"]
        }
        checks = {check: _passes(call, check) for check in query.check}
        return Rights(call.principal.unrestricted, management, checks)


def _passes(call: ManagementCall, check: str) -> bool:
    parts = check.split(":", 2)
    if len(parts) != 3 or parts[0] not in get_args(Verb) or parts[1] not in get_args(Kind):
        raise HttpError(
            400,
            f"check: {shown(check)} is not verb:kind:name, with a verb of {', '.join(get_args(Verb))} "
            f"and a kind of {', '.join(get_args(Kind))}",
        )
    return call.may(cast(Verb, parts[0]), cast(Kind, parts[1]), parts[2])
