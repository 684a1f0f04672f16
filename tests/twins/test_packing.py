import random

import msgspec
import pytest

from headrace.twins import edits
from headrace.twins.expansion import expand_entity, expand_fragment
from headrace.twins.jsonld.context import CORE, Context
from headrace.twins.packing import outline_of, pack, property_values, revalued, unpack, unpacked_size
from headrace.twins.rendering import View, render_entity
from headrace.twins.stencils import has_stencils, render_packed
from tests.support.tenant import NULL, point

VALUES = [0, 1, 1.0, -0.0, True, 10**40, "", "100%b %d", "a\nb\0c", "é🜁", [], [1], {"id": {"attrs": [1]}}]
TIMES = ["2024-05-01T12:00:00Z", "2124-05-01T12:00:00.120Z"]
NAMES = ["flow", "https://example.org/100%25", "https://example.org/flow", "name"]
RENAMING = Context("https://example.org/c", CORE.terms | {"fl%ow": "https://example.org/flow"}, CORE.prefixes)
encode = msgspec.json.encode


def instance(chance, depth=0):
    value = chance.choice(VALUES)
    written = chance.choice(
        [
            {"value": value},
            {"value": value, "unitCode": "%b"},
            {"value": point(1, chance.random())},
            {"valueList": [value]},
            {"json": {"value": value}},
            {"object": "urn:x:%20", "objectType": "Pump"},
            {"objectList": ["urn:x:1", "urn:x:2"]},
            {"languageMap": {"en": str(value)}},
            {"vocab": "https://example.org/flow"},
        ]
    )
    written |= {time: chance.choice(TIMES) for time in ("observedAt", "expiresAt") if chance.random() < 0.3}
    return written | (attributes(chance, depth + 1) if depth < 2 and chance.random() < 0.3 else {})


def attributes(chance, depth=0):
    return {
        name: [instance(chance, depth), instance(chance, depth) | {"datasetId": "urn:x:d"}]
        if chance.random() < 0.2
        else instance(chance, depth)
        for name in chance.sample(NAMES, chance.randrange(4))
    }


def entity(chance):
    members = {"id": f"urn:x:{chance.random()}", "type": chance.choice(["Pump", ["Pump", "Asset"]])}
    members |= chance.choice([{}, {"scope": "/a"}, {"scope": ["/a", "/b"], "expiresAt": TIMES[1]}])
    created = edits.created(expand_entity(members | attributes(chance), CORE), chance.randrange(2**52))
    later = expand_entity(members | attributes(chance), CORE)
    return edits.appended(created, later, chance.randrange(2**52))[0]


@pytest.mark.parametrize("seed", range(3))
def test_an_entity_is_unpacked_as_it_was_and_its_stencil_answers_as_the_plain_rendering(seed):
    chance = random.Random(seed)
    views = [View(context, form) for context in (CORE, RENAMING) for form in ("normalized", "keyValues")]
    assert all(map(has_stencils, views))
    for _ in range(1000):
        stored = entity(chance)
        packed = pack(stored)
        assert encode(unpack(packed)) == encode(stored)
        assert 0.7 < unpacked_size(packed) / len(encode(stored)) < 1.3
        for view in views:
            assert render_packed(packed, view) == encode(render_entity(stored, view))


def test_entities_that_differ_only_in_values_share_an_outline_but_no_instance():
    one, other = (
        pack(edits.created(expand_entity({"id": f"urn:x:{n}", "type": "Pump", "flow": n}, CORE), n))
        for n in (1, 20)
    )
    assert outline_of(one).head == outline_of(other).head
    first, second = unpack(one), unpack(other)
    assert [render_entity(each, View(CORE))["flow"]["value"] for each in (first, second)] == [1, 20]
    assert render_packed(other, View(CORE, "simplified")) == b'{"id":"urn:x:20","type":"Pump","flow":20}'


def test_new_values_give_the_entity_that_appending_them_gives():
    chance, taken = random.Random(0), 0
    extras = [{}] * 6 + [{"unitCode": "A"}, {"unitCode": "B"}, {"observedAt": TIMES[0]}, {"sub": 1}]
    extras += [{"observedAt": NULL}, {"value": NULL}, {"datasetId": "urn:x:d"}, {"expiresAt": TIMES[1]}]

    def fragment():
        names = chance.sample(NAMES[:3], chance.randint(1, 3))
        written = {name: {"value": chance.choice(VALUES)} | chance.choice(extras) for name in names}
        return expand_fragment({"id": "urn:x:1", "type": "Pump"} | written, CORE)

    for _ in range(5000):
        before, new = edits.appended(edits.created(fragment(), 5), fragment(), 7)[0], fragment()
        packed = pack(before)
        change = revalued(packed, outline_of(packed), new["attrs"], 9)
        if change is not None:
            taken += 1
            after = edits.appended(before, new, 9)[0]
            assert encode(unpack(change.packed), order="sorted") == encode(after, order="sorted")
            values = {name: encode(instance["value"]) for name, [instance] in new["attrs"].items()}
            differing = {name for name in values if values[name] != encode(before["attrs"][name][0]["value"])}
            assert set(outline_of(packed).names_in(change.changed)) == differing
            assert list(map(encode, property_values(change.packed, list(values)))) == list(values.values())
    assert 200 < taken < 4000
