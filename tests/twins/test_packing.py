import random

import msgspec
import pytest

from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.state.packing import layout_of, pack, unpack, unpacked_size
from headrace.twins.state.templates import has_templates, render_packed
from headrace.twins.write import edits
from tests.support.tenant import point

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
def test_an_entity_is_unpacked_as_it_was_and_its_template_answers_as_the_plain_rendering(seed):
    chance = random.Random(seed)
    views = [Rendering(context, form) for context in (CORE, RENAMING) for form in ("normalized", "keyValues")]
    assert all(map(has_templates, views))
    for _ in range(1000):
        stored = entity(chance)
        packed = pack(stored)
        assert encode(unpack(packed)) == encode(stored)
        assert 0.7 < unpacked_size(packed) / len(encode(stored)) < 1.3
        for view in views:
            assert render_packed(packed, view) == encode(render_entity(stored, view))


def test_entities_that_differ_only_in_values_share_an_layout_but_no_instance():
    one, other = (
        pack(edits.created(expand_entity({"id": f"urn:x:{n}", "type": "Pump", "flow": n}, CORE), n))
        for n in (1, 20)
    )
    assert layout_of(one).head == layout_of(other).head
    first, second = unpack(one), unpack(other)
    assert [render_entity(each, Rendering(CORE))["flow"]["value"] for each in (first, second)] == [1, 20]
    assert render_packed(other, Rendering(CORE, "simplified")) == b'{"id":"urn:x:20","type":"Pump","flow":20}'
