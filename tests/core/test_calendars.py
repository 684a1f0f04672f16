from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.calendars import HOUR_US, parse_calendar


def us(text):
    return int(datetime.fromisoformat(text).timestamp()) * 10**6


@pytest.mark.parametrize(
    ("length", "zone", "offset", "time", "start", "hours"),
    [
        ("1d", "Europe/Berlin", None, "2026-10-25T23:59+01:00", "2026-10-25T00:00+02:00", 25),
        ("1d", "Europe/Berlin", None, "2026-03-29T12:00+02:00", "2026-03-29T00:00+01:00", 23),
        ("8h", "Europe/Berlin", "6h", "2026-10-25T05:59+01:00", "2026-10-24T22:00+02:00", 9),
        ("1d", "Europe/Berlin", "-2h", "2026-03-29T22:00+02:00", "2026-03-29T22:00+02:00", 24),
        ("1h", "Europe/Berlin", None, "2026-10-25T02:30+01:00", "2026-10-25T02:00+01:00", 1),
        ("2h", "Europe/Berlin", None, "2026-10-25T02:30+01:00", "2026-10-25T02:00+02:00", 3),
        ("1h", "Asia/Kathmandu", None, "2026-01-01T10:00+05:45", "2026-01-01T10:00+05:45", 1),
        ("1h", "Australia/Lord_Howe", None, "2026-10-04T02:45+11:00", "2026-10-04T02:30+11:00", 0.5),
        ("1d", "America/Santiago", None, "2026-09-06T12:00-03:00", "2026-09-06T01:00-03:00", 23),
        ("1d", "America/Havana", None, "2026-11-01T00:30-05:00", "2026-11-01T00:00-04:00", 25),
        ("1d", "Pacific/Apia", None, "2011-12-31T00:00+14:00", "2011-12-31T00:00+14:00", 24),
        ("1w", None, None, "2027-01-03T23:59Z", "2026-12-28T00:00Z", 168),
        ("1mo", None, None, "2024-02-29T12:00Z", "2024-02-01T00:00Z", 29 * 24),
        ("3mo", "Europe/Berlin", None, "2026-12-31T23:00+01:00", "2026-10-01T00:00+02:00", 92 * 24 + 1),
        ("1y", None, "6h", "1969-01-01T05:00Z", "1968-01-01T06:00Z", 366 * 24),
    ],
)
def test_bucket(length, zone, offset, time, start, hours):
    assert parse_calendar(length, zone, offset).around(us(time)) == (us(start), us(start) + hours * HOUR_US)


@given(
    st.sampled_from(["7s", "15m", "40m", "1h", "90m", "8h", "1d", "1w", "1mo"]),
    st.sampled_from(["Europe/Berlin", "Australia/Lord_Howe", "America/Havana", "Pacific/Apia"]),
    st.sampled_from([None, "6h", "-10m"]),
    st.sampled_from(["2026-03-29", "2026-10-25", "2026-04-05", "2026-10-04", "2026-11-01", "2011-12-30"]),
)
def test_buckets_tile_time_across_any_change_of_the_clocks(length, zone, offset, day):
    calendar = parse_calendar(length, zone, offset)
    midnight = int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp()) * 10**6
    for time in range(midnight - HOUR_US, midnight + 5 * HOUR_US, HOUR_US // 4):
        start, end = calendar.around(time)
        assert start <= time < end
        assert calendar.around(start) == calendar.around(end - 1) == (start, end)
        assert (calendar.around(start - 1)[1], calendar.around(end)[0]) == (start, end)


@pytest.mark.parametrize("zone", ["Berlin", "Europe", "../UTC", "/UTC", "a\0b", "x" * 300, "tzdata.zi"])
def test_what_is_no_zone_is_refused(zone):
    with pytest.raises(ValueError, match="is not an IANA zone"):
        parse_calendar("1d", zone)
