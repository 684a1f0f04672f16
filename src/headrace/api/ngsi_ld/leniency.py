"""Rewrites what clients of other brokers send into the specification's form, unless `twins.strict` is set.

Leniency inside an entity is left to the model; see `Context.strict`.
"""

from typing import Any, Final

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.times import in_utc

MINTAKA_PARAMS: Final = frozenset({"pageSize", "pageAnchor"})

_TIME_PARAMS: Final = ("timeAt", "endTimeAt", "observedAt")
_TIME_MEMBERS: Final = ("expiresAt", "timeAt", "endTimeAt", "startAt", "endAt")
_HOLD_TIMES: Final = ("temporalQ", "observationInterval", "managementInterval", "snapshotTemporalQueries")


def respell_parameters(params: dict[str, str], allowed: frozenset[str]) -> None:
    if "options" in params and "count" in allowed and "count" in (options := params["options"].split(",")):
        params.setdefault("count", "true")
        if others := [option for option in options if option != "count"]:
            params["options"] = ",".join(others)
        else:
            del params["options"]
    size = params.get("pageSize")
    if size is not None and "pageSize" in allowed and params.setdefault("limit", size) != size:
        raise BadRequestData("pageSize and limit mean the same; give one of them")
    for name in _TIME_PARAMS:
        if name in params:  # a + that was not escaped arrives as a space
            params[name] = in_utc(params[name].replace(" ", "+"))


def respell_document(document: dict[str, Any]) -> None:
    """A subscription, a registration, a query, an entity map or a snapshot."""
    _respell_times(document)
    notification = document.get("notification")
    if isinstance(notification, dict) and notification.get("attributes") == []:
        del notification["attributes"]


def _respell_times(part: Any) -> None:
    if isinstance(part, list):
        for item in part:
            _respell_times(item)
    elif isinstance(part, dict):
        for member in _TIME_MEMBERS:
            if isinstance(part.get(member), str):
                part[member] = in_utc(part[member])
        for member in _HOLD_TIMES:
            _respell_times(part.get(member))
