"""The stretch of time that a temporal query asks about (4.11), for matching it against registrations."""

from dataclasses import dataclass
from typing import Final

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.members import Members

TIME_PROPERTIES: Final = ("observedAt", "createdAt", "modifiedAt", "deletedAt")


@dataclass(frozen=True)
class TimeRange:
    """Instants. None leaves that side open."""

    time_property: str = "observedAt"
    start: int | None = None
    end: int | None = None

    def overlaps(self, start: int, end: int | None) -> bool:
        ends_before = self.end is not None and self.end < start
        return not ends_before and (self.start is None or end is None or self.start <= end)


def parse_time_range(members: Members) -> TimeRange:
    members.require("timerel", "timeAt")
    relation = members.choice("timerel", ("before", "after", "between"))
    time_property, at = members.choice("timeproperty", TIME_PROPERTIES), members.instant("timeAt")
    if relation != "between":
        return (
            TimeRange(time_property, None, at) if relation == "before" else TimeRange(time_property, at, None)
        )
    members.require("endTimeAt")
    end = members.instant("endTimeAt")
    if at is not None and end is not None and end < at:
        raise BadRequestData(f"{members.path('endTimeAt')} is before timeAt")
    return TimeRange(time_property, at, end)
