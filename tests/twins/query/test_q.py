import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.twins.model.errors import BadRequestData, NgsiError, TooComplexQuery
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.geo import parse_geo_query
from headrace.twins.query.q import parse_q
from headrace.twins.query.q_match import compile_q
from headrace.twins.query.scope import parse_scope_query
from headrace.twins.query.types import parse_type_selection
from tests.support.tenant import PUMP, prop, rel

LITERALS = [
    "1",
    "1.0",
    "0",
    "true",
    "false",
    '"1"',
    '"a"',
    '"a:b"',
    "12:00:00Z",
    "12:00:00.0",
    str(2**53 + 1),
]
LITERALS += ["2024-01-01T00:00:00Z", "2024-01-01T00:00:00.000Z", "1970-01-01T12:00:00Z"]
VALUES = [
    1,
    1.0,
    0,
    True,
    False,
    "1",
    "a",
    "a:b",
    "12:00:00.000Z",
    2**53,
    2**53 + 1,
    [1, "a"],
    [[1]],
    {"k": 1},
]
VALUES += ["2024-01-01T00:00:00.0Z", "1970-01-01T12:00:00Z", {"@type": "T", "@value": "a"}]


def holds(q, **attributes):
    return compile_q(parse_q(q, CORE))(expand_entity({"id": PUMP, "type": "Pump", **attributes}, CORE))


@pytest.mark.parametrize(
    ("attributes", "equal", "unequal"),
    [
        ({"a": 1}, True, False),
        ({"a": 1.0}, True, False),
        ({"a": "1"}, False, True),
        ({"a": True}, False, True),
        ({"b": 1}, False, False),
        ({"a": [2, 1]}, True, False),
        ({"a": [2, 3]}, False, True),
        ({"a": [prop(2), prop(1, datasetId="urn:x:d")]}, True, True),
    ],
    ids=str,
)
def test_trap_13_mismatched_missing_and_arrays(attributes, equal, unequal):
    assert (holds("a==1", **attributes), holds("a!=1", **attributes)) == (equal, unequal)


@pytest.mark.parametrize(
    ("q", "expected"),
    [
        ("a==2|a==1;b==9", False),
        ("a==1|a==2;b==9", True),
        ("(a==1|a==2);b==9", False),
        ("a.quality==GOOD", True),
        ("a.observedAt<2024-01-01T00:00:00.5Z", True),
        ("a.observedAt==2024-01-01T00:00:00.000Z", True),
        ("!b", True),
        ('name[de]=="Pumpe"', True),
        ('name[en]=="Pumpe"', False),
        ("name[*]~=^Pu.*e$", True),
        ("name!~=^P", False),
        ("feeds==urn:x:t", True),
        ("feeds>urn:x:a", False),
        ("parts[seal.size]==3..4", True),
    ],
)
def test_4_9_paths_and_precedence(q, expected):
    assert expected == holds(
        q,
        a=prop(1, observedAt="2024-01-01T00:00:00Z", quality=prop("GOOD")),
        name={"languageMap": {"en": "Pump", "de": "Pumpe"}},
        feeds=rel("urn:x:t"),
        parts=prop({"seal": {"size": 4}}),
    )


@given(st.lists(st.sampled_from(LITERALS), min_size=2, max_size=4), st.sampled_from(VALUES))
def test_a_list_of_values_means_any_of_them(literals, value):
    expected = any(holds(f"a=={literal}", a=prop(value)) for literal in literals)
    assert holds(f"a=={','.join(literals)}", a=prop(value)) == expected


@pytest.mark.parametrize(
    ("query", "scopes", "expected"),
    [
        ("/A/#", ["/A"], True),
        ("/A/#", ["/AB/C"], False),
        ("/A/+", ["/A/B/C"], False),
        ("/+/B/#", ["/A/B/C"], True),
        ("/#", None, False),
        ("(/A;/B)|/C", ["/A", "/B"], True),
        ("(/A;/B),/C", ["/A"], False),
    ],
)
def test_4_19_scope_queries(query, scopes, expected):
    assert parse_scope_query(query).matches(scopes) == expected


@pytest.mark.parametrize(
    ("q", "error"),
    [
        ("(" * 33 + "a" + ")" * 33, TooComplexQuery),
        ("|".join("a" * 513), TooComplexQuery),
        ("a" * 16_385, TooComplexQuery),
        ("a{" * 9 + "b" + "}" * 9, TooComplexQuery),
        ("a==1e999", BadRequestData),
        ('a=="\\ud800"', BadRequestData),
        ("a~=(a)\\1", BadRequestData),
    ],
    ids=lambda value: str(value)[:12],
)
def test_limits(q, error):
    with pytest.raises(error, match=r"^q: "):
        parse_q(q, CORE)


PIECES = [*'ab()[]{};|,.!<>~=/+#*"\\ \0é', "==", "..", "1", "true", "id", "value", "near;maxDistance=="]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_trap_14_any_text_is_understood_or_refused(text):
    readers = {
        "q": lambda: holds(text, a=prop([1, {"b": "x"}], b=rel("urn:x:t"))),
        "scopeQ": lambda: parse_scope_query(text).matches(["/a"]),
        "type": lambda: parse_type_selection(text, CORE).matches(["urn:x:a"]),
        "georel": lambda: parse_geo_query(text, "Point", "[1,1]", None, CORE),
        "coordinates": lambda: parse_geo_query("within", "Point", text, None, CORE),
    }
    for member, read in readers.items():
        try:
            read()
        except NgsiError as error:
            assert error.status == 400
            assert member in error.detail
