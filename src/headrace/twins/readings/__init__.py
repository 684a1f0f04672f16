"""The fast path by which routes write twins."""

from headrace.twins.readings.checks import ReadingError, check_reading
from headrace.twins.readings.live import Series
from headrace.twins.readings.names import attribute_name
from headrace.twins.readings.service import Readings

__all__ = ["ReadingError", "Readings", "Series", "attribute_name", "check_reading"]
