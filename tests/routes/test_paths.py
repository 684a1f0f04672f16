import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.core.reading import parse_number
from headrace.routes.edgecommons import uns
from headrace.routes.formats import payloads
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import MISSING, Path
from headrace.routes.items.values import as_time_us, same_json
from tests.support.routes import LARGE_INTEGER, as_bytes, envelope, update

BODY = {"a": {"b": None}, "rows": [{"v": [1, 2]}, {"v": 3}, {}], "x.y": 4, "grid": [[5], [6]], "topic": "t"}
ITEM = payloads.decode("site/line/pump", 0, as_bytes(envelope("Any", BODY)))


def item_of(payload, topic="a/b"):
    return payloads.decode(topic, 0, as_bytes(payload))


@pytest.mark.parametrize(
    ("path", "matches"),
    [
        ("body", [BODY]),
        ("body.a.b", [None]),
        ("a.b", [None]),
        ("a.b.c", []),
        ("rows[].v", [[1, 2], 3]),
        ("rows[].v[]", [1, 2]),
        ("grid[].[]", [5, 6]),
        ("a[]", []),
        ("rows[-2].v", [3]),
        ("rows[3]", []),
        ("rows.0", []),
        ('body["x.y"]', [4]),
        ("['x.y']", [4]),
        ("header.name", ["Any"]),
        ("tags.site", ["weir"]),
        ("identity.device", ["pump-1"]),
        ("identity.component", ["adapter"]),
        ("identity.instance", ["main"]),
        ("identity.path", ["pump-1"]),
        ("identity.hier[].level", ["device"]),
        ("topic", ["site/line/pump"]),
        ("topic[1]", ["line"]),
        ("topic[-1]", ["pump"]),
        ("body.topic", ["t"]),
    ],
)
def test_path_matches(path, matches):
    assert Path(path).all(ITEM) == matches
    assert Path(path).first(ITEM) == (matches[0] if matches else MISSING)


@pytest.mark.parametrize("path", ["", "a..b", "a.", "a[", "a[x]", "a[0]b", "a" * 2000])
def test_malformed_path_is_refused(path):
    with pytest.raises(ValueError, match="key path"):
        Path(path)


@given(st.text("ab.[]\"'-01", max_size=12))
def test_any_text_is_a_path_or_is_refused(text):
    try:
        path = Path(text)
    except ValueError as error:
        assert "key path" in str(error)
    else:
        assert path.first(ITEM) == next(iter(path.all(ITEM)), MISSING)


@pytest.mark.parametrize(
    ("key", "text"), [("a.b", ""), ("gone", ""), ("a", '{"b":null}'), ("{topic[0]}-{rows[1].v}", "site-3")]
)
def test_key_is_the_first_match_as_text(key, text):
    assert Key(key).of(ITEM) == text


def test_default_key_keeps_devices_signals_and_topics_apart():
    items = [
        item_of(update(1)),
        item_of(update(1, device="pump-2")),
        item_of(update(1, signal="level")),
        item_of({"signal": {"id": "c"}}, "a/b"),
        item_of({"signal": {"id": "b/c"}}, "a"),
        item_of(21.5, "a/b/c"),
    ]
    assert len({Key(None).of(item) for item in items}) == len(items)


@pytest.mark.parametrize(
    ("value", "number"),
    [("1e3", 1000), ("+1", 1), (".5", 0.5), (str(LARGE_INTEGER), LARGE_INTEGER)]
    + [(value, None) for value in (" 1", "1_0", "NaN", "inf", "1e999", "١", True, None, [1])],
)
def test_numbers(value, number):
    assert parse_number(value) == number


@pytest.mark.parametrize(
    "time",
    [
        "2023-11-14T22:13:20.5Z",
        "2023-11-14 23:13:20.500000000+01:00",
        "2023-11-14T22:13:20.5",
        1_700_000_000.5,
        "1700000000500",
        1_700_000_000_500_000,
        1_700_000_000_500_000_000,
    ],
)
def test_spellings_of_one_time(time):
    assert as_time_us(time) == 1_700_000_000_500_000


@pytest.mark.parametrize("time", ["yesterday", "2023-13-01", -1, 1e30, True, {}])
def test_what_is_not_a_time(time):
    with pytest.raises(Unprocessable, match="is not a time"):
        as_time_us(time)


def test_true_is_not_one_at_any_depth():
    assert same_json({"a": [1, True]}, {"a": [1.0, True]})
    assert not same_json({"a": [1]}, {"a": [True]})


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"", "empty"),
        (b"{nope", "neither JSON"),
        (b"\xff\xfe", "neither JSON"),
        (b"1e999", "out of range"),
        (b"\n\x20\n\x7fabcdefgh", "nor an envelope"),
        (b"[" * 300 + b"]" * 300, "nested more than 256"),
        (b"[" * 100_000, "neither JSON"),
    ],
    ids=lambda case: repr(case)[:20],
)
def test_undecodable_payload_names_its_fault(payload, reason):
    with pytest.raises(Unprocessable, match=reason):
        payloads.decode("t", 0, payload)


@pytest.mark.parametrize("payload", [b'\xef\xbb\xbf{"a": 1}', b'\n \n{"a":    1}'])
def test_json_may_start_with_a_byte_order_mark_or_like_protobuf(payload):
    assert item_of(payload).body == {"a": 1}


@pytest.mark.parametrize(
    ("topic", "fault"),
    [
        ("ecv1/d/c/data/x", None),
        ("ecv1/d/c/i/state", None),
        ("ecv1/d/+/data/x", "WILDCARD_IN_TOPIC"),
        ("ecv1//c/data/x", "EMPTY_TOKEN"),
        ("ecv1/d\\/c/data/x", "BAD_CHAR"),
        ("ecv1/d../c/data/x", "TRAVERSAL"),
        ("ecv2/d/c/data/x", "BAD_ROOT"),
        ("ecv1/d/c/i/data/1/2/3/4", "DEPTH_EXCEEDED"),
        ("ecv1/d/c/data/" + "é" * 128, "LENGTH_EXCEEDED"),
        ("ecv1/d/c/i/j/data", "BAD_CLASS"),
        ("ecv1/d/c/cfg/x", "CHANNEL_ON_LEAF"),
        ("ecv1/d/c/evt", "CHANNEL_REQUIRED"),
    ],
)
def test_topic_grammar(topic, fault):
    assert uns.grammar_fault(topic, False) == fault


def test_reserved_class_is_found_by_position():
    assert uns.reserved_class("ecv1/d/c/i/metric/x", False) == "metric"
    assert uns.reserved_class("ecv1/s/d/c/i/log/x", True) == "log"
    assert uns.reserved_class("ecv1/d/c/i/app/state", False) is None
    assert uns.reserved_class("other/d/c/state", False) is None
