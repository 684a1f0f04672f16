import json
import random

import pytest
from lupa.lua54 import LuaRuntime

from headrace.routes.scripts.lua.engine import LuaScript, load_module
from headrace.routes.scripts.script import LimitError, Limits, ScriptError

BODY = {
    "id": 2882429806056571124,
    "numbers": [1, 1.0, 0.1, -0.0, 1e300, -(2**63)],
    "gaps": [1, None, 3],
    "none": None,
    "empty": {"array": [], "object": {}},
    "text": 'é\0"\\\n🌊',
}


def load(source, **limits):
    return LuaScript(source, ["body", "tags"], Limits(**limits))


def evaluate(source):
    return load(source).evaluate({"body": BODY, "tags": None})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("return body", BODY),
        ("return {body.id + 1, 7 // 2, 7 / 2, math.sqrt(9)}", [2882429806056571125, 3, 3.5, 3.0]),
        ("return {body.none == nil, tags == nil, #body.gaps, body.gaps[2] == null}", [True, True, 3, True]),
        ("return {a = null, b = {}, c = {[2] = 1}}", {"a": None, "b": {}, "c": {"2": 1}}),
        ("local n = 0 for _, x in ipairs(body.gaps) do n = n + 1 end return n", 3),
        ("local t = {3, 1} table.insert(t, 1, 2) table.sort(t) return table.concat(t, '-')", "1-2-3"),
        ("return {('a=1'):match('(%a)=(%d)')}", ["a", "1"]),
        ("return {(('x, '):rep(500):gsub('(%w+),%s*', '%1')), ('%5.1f'):format(2)}", ["x" * 500, "  2.0"]),
        ("return {select(2, pcall(error, 'e')), select(2, xpcall(error, string.upper, 'e'))}", ["e", "E"]),
        ("return _G['bo' .. 'dy'].id", BODY["id"]),
        ("return setmetatable({}, {__index = function() return 1 end}).x", 1),
        ("return false", False),
        ("local x = 1", None),
    ],
)
def test_value(source, expected):
    assert json.dumps(evaluate(source), sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize(("result", "kept"), [("0", True), ("{}", True), ("false", False), ("tags", False)])
def test_a_filter_keeps_on_anything_but_nil_and_false(result, kept):
    assert load(f"return {result}").accepts({"tags": None}) is kept


def test_nothing_outlasts_a_run():
    script = load(
        """local seen = {count ~= nil, math.mine ~= nil, string.upper == nil, body.mark ~= nil}
        count, math.mine, body.mark = 1, 1, 1
        string.upper = nil
        pcall(function() getmetatable('').__index.upper = nil end)
        pcall(function() getmetatable(string).__index.upper = nil end)
        pcall(function() getmetatable(_G).__index = nil end)
        return seen"""
    )
    assert [script.evaluate({"body": BODY}) for _ in range(2)] == [[False] * 4] * 2


@pytest.mark.parametrize(
    "name",
    [
        *("os", "io", "package", "require", "load", "loadstring", "loadfile", "dofile", "debug"),
        *("collectgarbage", "print", "python", "coroutine", "warn", "string.dump", "('').dump"),
    ],
)
def test_absent_from_the_sandbox(name):
    assert evaluate(f"return {name} == nil") is True


@pytest.mark.parametrize(
    ("source", "message"), [("x = 1\nreturn +", "line 2: "), ("\x1bLua", "binary chunk")]
)
def test_refused_at_load(source, message):
    with pytest.raises(ScriptError, match=message):
        load(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nreturn body.none.x", "line 2: attempt to index a nil value"),
        ("error('\\xff' .. ('x'):rep(1e6))", "line 1: [?]x{200,300}$"),
        ("error(setmetatable({}, {__tostring = function() while true do end end}))", "the error is a table"),
        ("return 0/0", "holds nan"),
        ("return {f = ipairs}", "holds a function"),
        ("return '\\xff'", "not UTF-8"),
        ("return {[true] = 1}", "key that is a boolean"),
        ("local t = {} t[1] = t return t", "nested more than 64"),
        ("local t = {} for i = 1, 60 do t = {t, t} end return t", "result is larger"),
        ("setmetatable({}, {__gc = function() while true do end end})", "__gc"),
        ("table.insert(setmetatable({}, {__len = function() return 1 << 60 end}), 1, 1)", "__len"),
        ("local s = ('a'):rep(1e6) return s:find(s:sub(5e5) .. 'b', 1, true)", "too long to search"),
        ("local function f() return 1 + ('x'):gsub('x', f) end return f()", "overflow"),
    ],
)
def test_fails_when_run(source, message):
    with pytest.raises(ScriptError, match=message):
        evaluate(source)


SPIN = "function() while true do end end"
CLOSING = f"setmetatable({{}}, {{__close = {SPIN}}})"


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("while true do end", "steps"),
        ("::again:: goto again", "steps"),
        (f"while true do pcall({SPIN}) end", "steps"),
        (f"return pcall({SPIN})", "steps"),
        (f"while true do xpcall({SPIN}, {SPIN}) end", "steps"),
        (f"xpcall(error, {SPIN})", "steps"),
        (f"pcall(function() local x <close> = {CLOSING} while true do end end)", "steps"),
        ("local function f() return f() end f()", "steps"),
        ("('a'):rep(40):find(('a*'):rep(20) .. 'b')", "steps"),
        ("('a'):rep(40):match(('a?'):rep(40) .. ('a'):rep(40) .. 'b')", "steps"),
        ("string.gsub(('a'):rep(1e5), '.-.-b', '')", "steps"),
        ("for _ in ('a'):rep(1e5):gmatch('a+b') do end", "steps"),
        ("table.move({}, 1, 1 << 60, 2)", "steps"),
        ("table.move({}, '-1', math.maxinteger - 5, 2)", "steps"),
        ("table.concat(setmetatable({}, {__index = type}), '', 1, 1 << 60)", "steps"),
        ("('x'):rep(1e5):gsub('', ('%0'):rep(1e6))", "steps"),
        ("('x'):rep(4e5):gsub('', type)", "steps"),
        ("while true do (''):rep(1 << 60) end", "steps"),
        ("local s = ('x'):rep(8e6) while true do s:upper() end", "processor time"),
        ("local s, t = ('x'):rep(8e6), {} for i = 1, 1e4 do t[i] = s end table.sort(t)", "processor time"),
        ("local s = 'x' while true do s = s .. s end", "memory"),
        ("while true do pcall(string.rep, 'x', 1e9) end", "memory"),
        ("local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(1e5) end", "memory"),
    ],
    ids=lambda text: text[-40:],
)
def test_stopped_at_a_limit_and_usable_afterwards(source, limit):
    script = load(f"if body then {source} end return 'well'", steps=200_000)
    with pytest.raises(LimitError, match=limit):
        script.evaluate({"body": True})
    assert script.evaluate({"body": False}) == "well"


def test_a_message_larger_than_the_memory_limit_fails_alone():
    script = load("return #body", memory_bytes=1024 * 1024)
    with pytest.raises(LimitError, match="memory"):
        script.evaluate({"body": [f"{n:0100}" for n in range(20_000)]})
    assert script.evaluate({"body": [1]}) == 1


COMPARISON = """
local patterns = ...
local function outcome(library, name, ...)
  local results = table.pack(pcall(function(...)
    if name ~= "gmatch" then return library[name](...) end
    local all = {}
    for first, second in library.gmatch(...) do all[#all + 1] = first .. "," .. tostring(second) end
    return table.concat(all, ";")
  end, ...))
  if not results[1] then return nil end
  for index = 1, results.n do results[index] = tostring(results[index]) end
  return table.concat(results, "|")
end
return function(...) return outcome(string, ...), outcome(patterns, ...) end
"""
PIECES = [
    "a",
    "b",
    ".",
    "%a",
    "%d",
    "%s",
    "[ab]",
    "[^a]",
    "[]%d-]",
    "%.",
    "$",
    "^",
    "]",
    "%b()",
    "%f[%w]",
    "()",
]
PIECES += ["(a*)", "(%w+)", "(.-)", "((a)b?)", "(.)%1"]


def test_our_patterns_match_as_luas_own_do():
    lua, chance, matched = LuaRuntime(), random.Random(6), 0
    both = lua.execute(COMPARISON, load_module(lua, "patterns"))
    for _ in range(6000):
        pieces = chance.choices(PIECES, k=chance.randint(0, 4))
        pattern = "".join(piece + chance.choice(["", "", "", "*", "+", "-", "?"]) for piece in pieces)
        text = "".join(chance.choices("aaabb1 .()$^]", k=chance.randint(0, 8)))
        name = chance.choice(["find", "match", "gmatch", "gsub"])
        more = (
            [chance.choice(["<%0>", "%1%%", ""]), chance.choice([None, 1])]
            if name == "gsub"
            else [chance.randint(-9, 11)]
        )
        theirs, ours = both(name, text, pattern, *more)
        assert ours == theirs, (name, text, pattern, more)
        matched += theirs not in (None, "true|nil", "true|")
    assert matched > 2000
