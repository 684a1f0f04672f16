import pytest

from tests.support.endpoint import Endpoint, subscribe, subscription
from tests.support.tenant import done, prop, refused

NINE = "2025-01-01T10:00:00+01:00"
SPELLINGS = {"plain": NINE, "typed": {"@type": "DateTime", "@value": NINE}, "utc": "2025-01-01T09:00:00Z"}
WINDOW = {"timerel": "after", "timeAt": "2020-01-01T00:00:00Z", "type": "Pump"}


def create(ngsi, **values):
    for name, value in values.items():
        ngsi.create(f"urn:x:{name}", e=prop(value, observedAt="2024-06-01T00:00:00Z"))


@pytest.mark.parametrize(
    ("q", "matches"),
    [
        ("e>2024-01-01T00:00:00Z", True),
        ("e==2025-01-01T09:00:00Z", True),
        ("e!=2025-01-01T09:00:00Z", False),
        ("e>2025-01-01T09:30:00Z", False),
        ("e==2025-01-01T04:00:00-05:00,2020-01-01T00:00:00Z", True),
        ("e==2025-01-01T08:59:00Z..2025-01-01T14:31:00+0530", True),
        ("e>=2025-01-01", True),
        ("e<2025-01-01", False),
        ('e<"soon"', False),
        ("e.observedAt==2024-06-01T02:00:00+02:00", True),
        ("e.observedAt>2024-05-31", True),
    ],
)
def test_a_time_matches_as_an_instant_however_it_is_written(ngsi, q, matches):
    create(ngsi, **SPELLINGS)
    assert ngsi.find(q=q) == (list(SPELLINGS) if matches else [])
    assert len(done(ngsi.get("/temporal/entities", params=WINDOW | {"q": q}), 200).json()) == 3 * matches


def test_times_with_offsets_are_ordered_as_instants(ngsi):
    create(ngsi, second="2025-01-01T09:30:00Z", first=NINE, third="2025-01-01T05:00:00-05:00")
    assert ngsi.find(type="Pump", orderBy="e") == ["first", "second", "third"]


def test_a_subscription_compares_instants(ngsi):
    with Endpoint() as subscriber:
        subscribe(ngsi, subscriber.url, q="e<2025-01-01T09:30:00Z")
        create(ngsi, later="2025-01-01T09:00:00-01:00", earlier=NINE)
        assert subscriber.entity()["id"] == "urn:x:earlier"


@pytest.mark.parametrize(
    "q",
    [
        "t.observedAt<now-1h",
        "t.observedAt>1700000000",
        't.observedAt=="yesterday"',
        "t.modifiedAt>2024-13-01T00:00:00Z",
        "createdAt>2024-01-01T00:00:00",
        "feeds{t.observedAt}!=never",
        "e<now-1h",
        "e==2024-01-01T00:00:00Z..soon",
    ],
)
def test_a_time_compared_with_no_time_is_refused(ngsi, q):
    refused(ngsi.get("/entities", params={"q": q}), naming="is not a time")
    refused(ngsi.get("/temporal/entities", params=WINDOW | {"q": q}), naming="is not a time")
    with Endpoint() as subscriber:
        refused(ngsi.post("/subscriptions", json=subscription(subscriber.url, q=q)), naming="is not a time")
        refused(ngsi.patch(subscribe(ngsi, subscriber.url), json={"q": q}), naming="is not a time")
