import pytest
from hypothesis import given, strategies

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.times import format_instant, instant_or_none, parse_duration_us, parse_instant


@given(
    strategies.integers(parse_instant("0001-01-01T00:00:00Z"), parse_instant("9999-12-31T23:59:59.999999Z"))
)
def test_an_instant_survives_being_written(instant):
    assert parse_instant(format_instant(instant)) == instant


@pytest.mark.parametrize(
    "text", ["1970-01-01T00:00:01.5Z", "1970-01-01T00:00:01,500Z", "1970-01-01T00:00:01.500000999Z"]
)
def test_trap_10_spellings_of_one_instant(text):
    assert parse_instant(text) == 1_500_000


@pytest.mark.parametrize(
    "text", ["2024-01-01", "2024-01-01T00:00:00", "2024-01-01T00:00:00+00:00", "2024-13-01T00:00:00Z", 5]
)
def test_4_6_3_what_is_no_date_time(text):
    assert instant_or_none(text) is None


def test_durations():
    assert parse_duration_us("P1DT1H1M1.5S", "x") == 90_061_500_000
    for text in ("P", "PT", "1h", "P1S", None):
        with pytest.raises(BadRequestData, match="lifetime"):
            parse_duration_us(text, "lifetime")


@pytest.mark.parametrize(
    "text",
    [
        "0001-01-01T00:00:00Z",
        "1969-12-31T23:59:59.999999Z",
        "2024-02-29T09:05:07.010Z",
        "2024-02-29T09:05:07.000010Z",
        "9999-12-31T23:59:59.900Z",
    ],
)
def test_an_instant_is_spelled_with_no_fraction_or_three_digits_or_six(text):
    assert format_instant(parse_instant(text)) == text
