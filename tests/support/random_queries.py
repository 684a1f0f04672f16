"""Seeded entities and queries, drawn from few enough awkward values that they often meet."""

import json

from tests.support.tenant import point

LONG = "x" * 600
NUMBERS = [0, -0.0, 1, 1.0, 2, 2.5, -3, 2**53 - 1, 2**53, 2**53 + 1, 2.0**53, 1e300, -1e-300, 10**200]
WORDS = ["", "a", "ab", "a b", "B", "b", "é", "ä", "🜁", "a\0b", "1", "urn:x:1", LONG, LONG + "a", LONG + "b"]
TIMES = ["2024-01-01", "2024", "12:00:00Z", "12:00:00.0", "13:00:00+01:00", "2024-01-01T00:00:00"]
INSTANTS = [f"2024-01-01T00:00:0{seconds}Z" for seconds in ("0", "0.000", "0.5", "1")]
INSTANTS += ["9999-01-01T00:00:00.000001Z", "9999-01-01T00:00:00.000002Z"]
TEXTS = [*WORDS, *TIMES, *INSTANTS, "2024-01-01T01:00:00+01:00"]
TYPES = ["A", "B", "C"]
NAMES = ["a", "b", "c"]
SCOPES = ["/P", "/P/H", "P/H/L1", "/Q/H", "/PH"]
IDS = [f"urn:x:{number}" for number in range(300)]
PATTERNS = ["^a", "b$", "(?i)^b", "^.$", "\\d+-", "x{9}b", "T00"]
PATHS = [""] * 10 + ["[k]", ".sub", "[en]", ".quality", ".unitCode", ".datasetId"]


def scalar(chance):
    return chance.choice(chance.choice([NUMBERS, NUMBERS, TEXTS, [True, False]]))


def instance(chance):
    several = [scalar(chance) for _ in range(chance.choice([0, 1, 3]))]
    observed = {"observedAt": chance.choice(INSTANTS)} if chance.random() < 0.3 else {}
    return observed | chance.choice(
        [{"value": scalar(chance)}] * 8
        + [
            {"value": several},
            {"value": [several]},
            {"valueList": several},
            {"value": {"k": scalar(chance)}},
            {"value": {"@type": "T", "@value": scalar(chance)}},
            {"value": scalar(chance), "sub": scalar(chance), "unitCode": "CEL"},
            {"object": chance.choice(IDS[:20])},
            {"object": chance.sample(IDS[:20], 2)},
            {"languageMap": {"en": chance.choice(TEXTS), "de": [chance.choice(TEXTS)]}},
            {"json": {"@value": scalar(chance)}},
        ]
    )


def position(chance):
    return [chance.choice([-179.99, 0, 0.1, 0.18, 8, 179.99]), chance.choice([0, 0.1, 0.1808, 47, 89.99])]


def members(chance):
    written = {name: instance(chance) for name in NAMES if chance.random() < 0.7}
    if chance.random() < 0.2:
        written["a"] = [instance(chance), instance(chance) | {"datasetId": "urn:x:d"}]
    if chance.random() < 0.05:
        written["c"] = [scalar(chance) for _ in range(40)]
    if chance.random() < 0.7:
        spot = position(chance)
        line = {"type": "LineString", "coordinates": [spot, [1, 1]]}
        written["location"] = line if chance.random() < 0.1 else point(*spot)
    if chance.random() < 0.5:
        written["scope"] = chance.sample(SCOPES, chance.choice([1, 1, 2]))
    return written | {"type": chance.sample(TYPES, chance.choice([1, 1, 2]))}


def term(chance):
    name, kind = chance.choice(NAMES) + chance.choice(PATHS), chance.choice([NUMBERS, WORDS, TEXTS])
    if chance.random() < 0.1:
        name, kind = chance.choice(["a.observedAt", "b.observedAt", "modifiedAt", "b.modifiedAt"]), INSTANTS
    elif chance.random() < 0.05:
        name, kind = chance.choice(["id", "scope"]), [*SCOPES, *IDS[:9]]
    elif chance.random() < 0.04:
        name = f"{chance.choice(NAMES)}{{{chance.choice(['', 'A:'])}{name}}}"
    one, other = (json.dumps(chance.choice(kind)) for _ in range(2))
    equality = chance.choice(["==", "!="])
    others = [name, f"!{name}", f"{name}{equality}{one}..{other}", f"{name}{equality}{one},{other},true"]
    others += [f'{name}{chance.choice(["~=", "!~="])}"{chance.choice(PATTERNS)}"'] * 2
    others += [f"{name}{equality}false", f'{name}=="GOOD"']
    return chance.choice([f"{name}{chance.choice(['==', '!=', '>', '>=', '<', '<='])}{one}"] * 8 + others)


def q(chance, depth=0):
    if depth < 2 and chance.random() < 0.3:
        return f"({q(chance, depth + 1)}{chance.choice(';|')}{q(chance, depth + 1)})"
    return term(chance)


def geoquery(chance):
    relations = ["near;maxDistance==20000", "near;minDistance==20000", "intersects", "disjoint", "within"]
    square = "[[[0,0],[8,0],[8,47],[0,47],[0,0]]]"
    kind, coordinates = chance.choice([("Point", "[0,0]"), ("Point", "[180,47]"), ("Polygon", square)])
    return {"georel": chance.choice(relations), "geometry": kind, "coordinates": coordinates}


def order(chance):
    paths = [
        *NAMES,
        *NAMES,
        "id",
        "type",
        "scope",
        "modifiedAt",
        "a.observedAt",
        "b.observedAt",
        "b[k]",
        "b.sub",
    ]
    terms = [chance.choice(paths) + chance.choice(["", ";desc"]) for _ in range(chance.choice([1, 1, 2]))]
    params = (
        {"collation": chance.choice(["de-u-co-phonebk", "und-u-ks-level1"])} if chance.random() < 0.2 else {}
    )
    if chance.random() < 0.15:
        terms.insert(chance.choice([0, 0, 1]), chance.choice(["location;dist-asc", "location;dist-desc"]))
        params["orderFrom"] = json.dumps(position(chance))
    return params | {"orderBy": ",".join(terms)}


def parameters(chance):
    choices = [
        (0.75, lambda: {"q": q(chance)}),
        (0.3, lambda: {"type": chance.choice(["A", "A,B", "A;B", "(A;B)|C", "*", "*;A", "Absent"])}),
        (0.08, lambda: {"id": ",".join(chance.sample(IDS, chance.choice([3, 100, 280])))}),
        (0.08, lambda: {"idPattern": chance.choice(["1$", "^urn:x:2", "x"])}),
        (0.1, lambda: {"attrs": chance.choice(["a", "b,c", "absent"])}),
        (0.1, lambda: {"scopeQ": chance.choice(["/P", "/P/#", "/+/H", "/#", "/P;/Q/H", "/P/+/L1,/PH"])}),
        (0.1, lambda: geoquery(chance)),
        (0.35, lambda: order(chance)),
    ]
    params = {}
    for share, choose in choices:
        if chance.random() < share:
            params |= choose()
    return params
