"""The time, quality and origin of a reading, which an item keeps when a stage replaces its body."""

from typing import Any

from headrace.core.reading import NO_NANOS


class Provenance:
    """Items share these, so a stage must change only a copy."""

    def __init__(self) -> None:
        self.time_us: int | None = None
        self.nanos = NO_NANOS  # past `time_us`
        self.start_us: int | None = None  # of a window, whose time is its end
        self.quality: str | None = None
        self.history_only = False
        self.current_only = False
        self.replaces = False
        self.is_partial = False  # the late part of a window
        self.merged = False  # whether it aggregates the readings of all controllers
        # "output" or "readings" in a dead letter that holds the target's result, not its input.
        self.output = ""
        self.element = ""  # tells an element of a split array from its siblings
        self.naming_members: list[str] = []  # the members that identify that element, and so are not signals

    def copy(self) -> "Provenance":
        return provenance_from_row(self.as_row())

    def as_row(self) -> list[Any]:
        row: list[Any] = [
            self.time_us,
            self.start_us,
            self.quality,
            self.history_only,
            self.current_only,
            self.replaces,
            self.merged,
            self.element,
            self.naming_members,
            self.is_partial,
        ]
        if self.nanos != NO_NANOS:
            row.append(self.nanos)
        return row


def provenance_from_row(row: list[Any]) -> Provenance:
    one = Provenance()
    one.time_us, one.start_us, one.quality = row[0], row[1], row[2]
    one.history_only, one.current_only, one.replaces, one.merged = row[3], row[4], row[5], row[6]
    one.element, one.naming_members, one.is_partial = row[7], row[8], row[9]
    one.nanos = row[10] if len(row) > 10 else NO_NANOS
    return one
