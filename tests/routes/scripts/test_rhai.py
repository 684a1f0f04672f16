import copy
import json
from collections import defaultdict

import pytest

from headrace.routes.scripts.rhai.engine import RhaiScript
from headrace.routes.scripts.rhai.library.builtin import Effect
from headrace.routes.scripts.rhai.library.table import BUILTINS
from headrace.routes.scripts.script import LimitError, Limits, ScriptError

BODY = {"samples": [{"value": 3}, {"value": 4.5}], "id": 2882429806056571124, "none": None}


def load(source, **limits):
    return RhaiScript(source, ["body", "topic"], Limits(**limits))


def evaluate(source, **limits):
    body = copy.deepcopy(BODY)
    try:
        return load(source, **limits).evaluate({"body": body, "topic": "a/b"})
    finally:
        assert body == BODY  # other routes share it


CASES = {
    "numbers": [
        ("[7 / 2, -7 / 2, -7 % 3, 7 / 2.0, 2 ** 3 ** 2, -2 ** 2, 1 + 2 * 3]", [3, -3, -1, 3.5, 512, 4, 7]),
        ("[0xff, 0b11, 1_000, 1e3, 42., -9223372036854775808]", [255, 3, 1000, 1000.0, 42.0, -(2**63)]),
        ("[body.id, body.id + 1, body.id.to_int()]", [BODY["id"], BODY["id"] + 1, BODY["id"]]),
        ("[6 & 3, 6 | 1, 6 ^ 2, 1 << 63, -8 >> 1, 5[0], 0xab[4..8]]", [2, 7, 4, -(2**63), -4, True, 10]),
        ("[(9.0).sqrt(), 2.5.round(), (-2.5).round(), 1.2.ceiling(), 1.8.floor]", [3.0, 3.0, -3.0, 2.0, 1.0]),
        ("[abs(-2), min(1, 2), max(1, 2.5), 3.9.to_int(), 3.to_float()]", [2, 1, 2.5, 3, 3.0]),
        ("[(1.0 / 0).is_infinite(), (0.0 / 0).is_nan, sqrt(-1.0).is_nan()]", [True, True, True]),
        ('[parse_int(" -12"), parse_int("ff", 16), parse_float("1.5"), 255.to_hex()]', [-12, 255, 1.5, "ff"]),
    ],
    "comparison": [
        ("[1 == 1.0, 0.1 + 0.2 == 0.3, true == 1, () == (), [1] == [1.0]]", [True, True, False, True, True]),
        ('["1" == 1, "1" != 1, "1" < 2, () > 0, "a" < "b"]', [False, True, False, False, True]),
        ('["id" in body, "x" !in body, 2 in [1, 2], "/" in topic, 3 in 1..3]', [True] * 4 + [False]),
        ("[false && 1 / 0 == 0, true || 1 / 0 == 0, () ?? 5, false ?? 5]", [False, True, 5, False]),
    ],
    "access": [
        ("[body.samples[1].value, body.samples[-2].value, body.missing, body.none]", [4.5, 3, None, None]),
        ('[body.missing?.a.b, body?.samples?[0]["value"], body.none?.len()]', [None, 3, None]),
        ("[body.samples.len, topic[0], topic[2..3], #{len: 9}.len]", [2, "a", "b", 9]),
    ],
    "control": [
        ('if topic == "x" { 1 } else if false { 2 } else { 3 }', 3),
        ("let x = if true { 1 }; let y = if false { 1 }; [x, y, { 1; 2; }]", [1, None, 2]),
        ('switch topic { "x" => 1, "y" | "a/b" => { 2 } _ => 3, }', 2),
        ("[5, 5.5, 7, 9].map(|n| switch n { 0..6 => 1, 7 if false => 2, 6..=7 => 3 })", [1, 1, 3, None]),
        ("let n = 0; for i in 0..10 { if i == 2 { continue; } if i == 5 { break; } n += i; } n", 8),
        ("let n = 0; for (s, i) in body.samples { n += s.value * i } n", 4.5),
        ("let n = 1; while n < 9 { n *= 2; } do { n -= 1 } until true; n + loop { break 100 }", 115),
        ("fn f(n) { if n < 2 { return n; } f(n - 1) + f(n - 2) } return f(10); 0", 55),
        ("fn depth(n) { if n == 0 { 0 } else { 1 + depth(n - 1) } } depth(63)", 63),
        ("let x = 1; { let x = 2; x += 1; } x /* a /* nested */ comment */ // and another", 1),
        ("let r; try { throw 7; } catch (e) { r = e } try { 1 / 0 } catch { r += 1 } r", 8),
        ("let n = 0; let add = |x| n += x; add.call(2); call(add, 3); n", 5),
        ("fn twice(x) { x * 2 } fn adder(n) { |x| x + n } [1].map(twice).map(adder(5))", [7]),
    ],
    "copies": [
        ("body.samples[0].value = 9; body.extra = 1; [body.samples[0], body.extra]", [{"value": 9}, 1]),
        (
            "let a = [[1]]; a[0].push(2); let b = a; a[0].push(3); b[0] += 4; [a, b]",
            [[[1, 2, 3]], [[1, 2, 4]]],
        ),
        ("fn f(a) { a.push(2); a } let a = []; a.push(1); [f(a), a]", [[1, 2], [1]]),
        ("let a = [[]]; a[0].push(1); for x in a { x.push(2) } a.map(|x| x.push(3)); a", [[1]]),
        ("let a = [[]]; a[0].push(1); let b = [a.pop()]; let c = b; b[0].push(2); c", [[1]]),
        ("let a = []; a.push(1); a.push(a); a[0] = a; a", [[1, [1]], [1]]),
        ("let a = [1]; a.push(2); for x in a { a.push(x) } a", [1, 2, 1, 2]),
        ('let m = #{a: []}; m.a.push(1); let n = m.get("a"); m.a.push(2); n', [1]),
        ("let m = #{}; m.a?.push(1); m.b?.c = 1; m", {}),
    ],
    "arrays": [
        (
            "let a = [3, 1, 2]; a.sort(); a.insert(0, 0); a.append([4]); [a.pop(), a.shift(), a]",
            [4, 0, [1, 2, 3]],
        ),
        ("let a = [1, 3, 2]; a.sort(|x, y| y - x); a.truncate(2); a.reverse(); a", [2, 3]),
        ("let a = [1, 1, 2, 3]; a.dedup(); let odd = a.drain(|x| x.is_odd); [a, odd]", [[2], [1, 3]]),
        ("[1, 2, 3].filter(|x| x > 1).map(|x, i| x * i).reduce(|sum, x| sum + x, 10)", 13),
        (
            "let a = [1, 2]; [a.all(|x| x > 1), a.some(|x| x > 1), a.find(|x| x > 1), a.index_of(2)]",
            [False, True, 2, 1],
        ),
        (
            "let a = [1, 2, 3]; [a.extract(1), a.extract(-2, 1), a.extract(0..1), a.get(9)]",
            [[2, 3], [2], [1], None],
        ),
        ("let a = []; for i in 0..20000 { a.push(a.len()) } a[-1]", 19999),
    ],
    "maps": [
        (
            'let m = #{b: 1, "a key": 2}; [m.keys(), m.values(), m.remove("b"), m]',
            [["a key", "b"], [2, 1], 1, {"a key": 2}],
        ),
        ("let m = #{a: 1}; m += #{b: 2}; m.fill_with(#{a: 0, c: 3}); m.to_json()", '{"a":1,"b":2,"c":3}'),
        ('parse_json(`{"a": [1, null]}`)', {"a": [1, None]}),
    ],
    "strings": [
        ('"n=" + 1 + 2.0 + () + true + [1, "a", ()] + #{k: 1e20}', 'n=12.0true[1, "a", ()]#{"k": 1e20}'),
        ("`${topic}: ${ let n = 1; `${n + 1}` } ``$`", "a/b: 2 `$"),
        (r'"\u00e9\x41\n\"" + ' + "'c'", 'éA\n"c'),
        ('let s = " a-b "; let r = s.trim(); s.replace("-", "+"); s.pad(5, "."); [s, r]', ["a+b..", None]),
        (
            '[topic.split("/"), "a/b/c".split_rev("/", 2), " x  y".split()]',
            [["a", "b"], ["c", "a/b"], ["x", "y"]],
        ),
        ('[topic.sub_string(2), topic.index_of("/"), topic.to_upper(), "é".bytes]', ["b", 1, "A/B", 2]),
        (
            "let n = 0; for c in \"ab\" { n += c.to_int() } [n, type_of('a'), type_of(1.0)]",
            [195, "char", "f64"],
        ),
    ],
}


@pytest.mark.parametrize(("source", "expected"), [case for cases in CASES.values() for case in cases])
def test_value(source, expected):
    assert json.dumps(evaluate(source), sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize(("source", "kept"), [("true", True), ("1", False), ('"true"', False), ("()", False)])
def test_a_filter_keeps_only_on_true(source, kept):
    assert load(source).accepts({}) is kept


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("let x = 1\nlet y = 2", "line 2, column 1: expected `;`"),
        ("1 +\n  timestamp()", "line 2, column 3: no function `timestamp` with 0 arguments"),
        ("body.for_each(|| 1)", "line 1, column 6: no method `for_each`"),
        ('import "fs" as fs;', "line 1, column 1: `import` is not supported"),
        ('eval("1")', "no function `eval`"),
        ("fn f() { this }", "column 10: `this` is not supported"),
        ("fn f() { body } f()", "column 10: there is no variable `body`"),
        ("fn len() { 1 } topic.len()", "no method `len`"),
        ("fn f() {} fn f() {}", "defined twice"),
        ("if true { fn f() {} }", "at the top"),
        ("const A = [1]; A.push(2)", "constant `A`"),
        ("loop { [1].map(|x| break) }", "outside any loop"),
        ("1 = 2", "can be assigned to"),
        ("switch 1 { topic => 1 }", "must be a literal"),
        ("#{a: 1, a: 2}", "given twice"),
        ('"abc', "never closed"),
        ("`a${1}", "never closed"),
        ("/* a", "never closed"),
        (r'"\ud800"', "not a valid escape"),
        ("'ab'", "one character"),
        ("9" * 5000, "not a valid number"),
        ("(" * 1000 + "1" + ")" * 1000, "nested more than 64"),
        ("{" * 1000, "nested more than 64"),
        ("!" * 1000 + "true", "nested more than 64"),
        ("1" + "+1" * 1000, "more than 128 operations"),
        ("body" + ".a" * 1000 + " = 1", "more than 128 members"),
    ],
    ids=lambda text: text[:30],
)
def test_refused_at_load(source, message):
    with pytest.raises(ScriptError) as refusal:
        load(source)
    assert str(refusal.value).startswith("line ")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("let a = 1;\n  body.id * body.id", "line 2, column 11: integer overflow"),
        ("2 ** 9999999999", "integer overflow"),
        ("1 / 0", "division by zero"),
        ("body.missing.a", "() has no property `a`"),
        ("body.samples[2]", "index 2 is outside the array"),
        ("if 1 { 2 }", "expected true or false, found i64"),
        ("true + 1", "`+` is not defined for bool and i64"),
        ("true.abs()", "no function abs(bool)"),
        ("for k in body {}", "cannot go through map"),
        ('throw "no good"', "thrown: no good"),
        ("0.0 / 0.0", "holds nan"),
        ("[|| 1]", "holds a function"),
    ],
)
def test_fails_when_run(source, message):
    with pytest.raises(ScriptError) as failure:
        evaluate(source)
    assert message in str(failure.value)


BIG = 'let s = ""; s.pad(4000000, "x"); '
DOUBLED = "let a = [1]; for i in 0..60 { a = [a, a] } "


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("loop {}", "steps"),
        ("loop { try { loop {} } catch {} }", "steps"),
        ("for i in 0..9223372036854775807 {}", "steps"),
        ("loop { print(1) }", "steps"),
        ("fn f() { f() } try { f() } catch {}", "64 calls"),
        ("let f; f = || f.call(); f.call()", "64 calls"),
        ("fn f() { " + "[" * 50 + "f()" + "]" * 50 + " } f()", "too deep"),
        ('let s = "x"; loop { s += s }', "memory"),
        ('let s = "x"; loop { s = `${s}${s}` }', "memory"),
        ("let a = [1]; loop { a += a }", "memory"),
        ("let a = [1]; loop { a.append(a) }", "memory"),
        ("[].pad(9223372036854775807, 0)", "memory"),
        ('"".pad(9223372036854775807, "ab")', "memory"),
        (BIG + 's.replace("x", s)', "memory"),
        (BIG + "s.to_chars()", "memory"),
        (BIG + 'loop { s.contains("y") }', "steps"),
        (BIG + "let a = []; a.pad(10000, s); a.sort()", "steps"),
        (BIG + "let a = []; a.pad(10000, s); a", "result is larger"),
        (DOUBLED + "a == a", "steps"),
        (DOUBLED + "a.to_string()", "steps"),
        (DOUBLED + "a", "result is larger"),
        ("let a = []; for i in 0..10000 { a = [a] } a", "nested more than 64"),
        ("let a = []; for i in 0..10000 { a = [a] } a == a", "nested more than 64"),
    ],
    ids=lambda text: text[-40:],
)
def test_stopped_at_a_limit(source, limit):
    with pytest.raises(LimitError, match=limit):
        evaluate(source, steps=200_000)


def test_only_the_variables_that_it_mentions_are_asked_for():
    assert load("let body = 1; topic + body").names == {"topic"}


def test_functions_of_one_name_agree_on_whether_they_change_their_receiver():
    changes = defaultdict(set)
    for builtin in BUILTINS:
        changes[builtin.name, len(builtin.types)].add(builtin.effect in (Effect.EDITS, Effect.REPLACES))
    assert all(len(answers) == 1 for answers in changes.values())
