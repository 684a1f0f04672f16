from hypothesis import given
from hypothesis import strategies as st

from headrace.access.principal import Principal
from headrace.twins.subscriptions.index import SubscriptionIndex
from headrace.twins.subscriptions.subscription import StoredSubscription, Subscription

IDS = st.sampled_from(["urn:a", "urn:ab", "urn:abb", "urn:b:1", "urn:b:12"])
PATTERNS = [
    "^urn:ab",
    "^urn:ab?$",
    "^urn:abb*",
    "^urn:ab{0}$",
    "^urn:b:1|urn:a",
    "b$",
    "^urn:b:\\d",
    "^urn:.b",
]
NAMES = st.lists(st.sampled_from(["urn:n:x", "urn:n:y", "urn:n:z"]), min_size=1, unique=True)
SELECTORS = st.fixed_dictionaries(
    {"type": st.sampled_from(["*", "urn:n:x", "urn:n:x,urn:n:y", "urn:n:y;urn:n:z"])},
    optional={"id": IDS, "idPattern": st.sampled_from(PATTERNS)},
)
CONDITIONS = st.fixed_dictionaries(
    {}, optional={"entities": st.lists(SELECTORS, min_size=1, max_size=2), "watchedAttributes": NAMES}
)


def compiled(number, conditions):
    document = {"id": f"urn:s:{number}", "type": "Subscription", "localOnly": True, **conditions}
    document["notification"] = {"endpoint": {"uri": "http://127.0.0.1/never-called"}}
    record = StoredSubscription(str(number), document, {}, None, "", [], 0, 0)
    return Subscription("default", record, lambda _: None, lambda _: Principal("anyone"))


@given(st.lists(CONDITIONS, max_size=8), IDS, NAMES, NAMES)
def test_the_index_misses_nothing_that_a_scan_finds(conditions, entity_id, types, changed):
    index, subscriptions = SubscriptionIndex(), [compiled(*each) for each in enumerate(conditions)]
    for subscription in subscriptions:
        index.add(subscription)
    kept, removed = subscriptions[::2], subscriptions[1::2]
    for subscription in removed:
        index.remove(subscription)
    entity = {"id": entity_id, "type": types, "attrs": {}}
    scanned = {s for s in kept if s.selects(entity) and (not s.watched or s.watched.intersection(changed))}
    assert scanned <= set(index.candidates(entity_id, types, changed)) <= set(kept)
    assert index.could_match(entity_id, types) or not scanned


def test_subscriptions_to_other_entities_are_not_looked_at():
    index = SubscriptionIndex()
    for number in range(100):
        selectors = [
            {"id": f"urn:p:{number}"},
            {"idPattern": f"^urn:p:{number}:"},
            {"type": f"urn:n:{number}"},
        ]
        index.add(compiled(number, {"entities": [{"type": "urn:n:x"} | each for each in selectors]}))
    assert [found.id for found in index.candidates("urn:p:7", ["urn:n:x"], ["urn:n:y"])] == ["urn:s:7"]
