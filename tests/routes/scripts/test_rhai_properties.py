import contextlib
import copy
import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.routes.scripts.rhai import syntax
from headrace.routes.scripts.rhai.engine import RhaiScript
from headrace.routes.scripts.rhai.library.table import BUILTINS
from headrace.routes.scripts.rhai.operators import BINARY
from headrace.routes.scripts.rhai.parser import PRECEDENCE, parse
from headrace.routes.scripts.script import Limits, ScriptError

seeded = settings(derandomize=True, max_examples=200, deadline=None)
SMALL = Limits(steps=2000, memory_bytes=100_000)

trees = st.recursive(
    st.sampled_from("abc"), lambda inner: st.tuples(st.sampled_from(sorted(PRECEDENCE)), inner, inner)
)


def written(tree, least=0):
    """With no more brackets than precedence and associativity call for."""
    if isinstance(tree, str):
        return tree
    symbol, left, right = tree
    rank, binds_right = PRECEDENCE[symbol], symbol == "**"
    text = f"{written(left, rank + binds_right)} {symbol} {written(right, rank + (not binds_right))}"
    return text if rank >= least else f"({text})"


def shape(node):
    return (
        node.name
        if isinstance(node, syntax.VariableRef)
        else (node.operator, shape(node.left), shape(node.right))
    )


@seeded
@given(trees)
def test_an_expression_parses_to_the_tree_that_it_was_written_from(tree):
    assert shape(parse(written(tree)).body.statements[0]) == tree


texts = st.text(st.characters(codec="utf-8"), max_size=6)
data = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def literal(value):
    if isinstance(value, list):
        return f"[{''.join(f'{literal(item)}, ' for item in value)}]"
    if isinstance(value, dict):
        return "#{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return '"' + "".join(c if c.isalnum() else f"\\U{ord(c):08x}" for c in value) + '"'
    return "()" if value is None else repr(value).lower()


@seeded
@given(data)
def test_a_literal_gives_its_value(value):
    assert repr(RhaiScript(literal(value), [], Limits()).evaluate({})) == repr(value)


SAMPLE = """fn f ( a , b ) { if a > b { return a ; } else { b } } let m = #{ k : [ 1 , 2.5 , "s" ] } ;
for ( x , i ) in m . k { m . k [ i ] += x ; } while m . k . len ( ) < 5 { m . k . push ( ( ) ) ; continue ; }
try { throw `a${ m ?. k }b` ; } catch ( e ) { m . e = e } const c = 'c' ;
switch f ( 1 , 2 ) { 0 .. 2 | 5 if true => - 1 , _ => m . k . map ( | x | x ?? 0 ) }"""
WORDS = SAMPLE.split()


def test_a_damaged_script_runs_or_is_refused_with_a_position():
    chance, loaded = random.Random(4), 0
    for _ in range(1500):
        words = WORDS.copy()
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(words))
            words[at : at + chance.randint(0, 2)] = chance.choices(
                [*WORDS, "\\", "é", "/*"], k=chance.randint(0, 1)
            )
        try:
            script = RhaiScript(" ".join(words), [], SMALL)
        except ScriptError as refusal:
            assert str(refusal).startswith("line 1, column "), words
            continue
        loaded += 1
        with contextlib.suppress(ScriptError):
            script.evaluate({})
    assert loaded > 100


EDGES = ["()", "true", "0", "-1", "3", "9223372036854775807", "-9223372036854775808", "0.0", "-2.5", "1e308"]
EDGES += ["(0.0/0)", "(1.0/0)", '""', '"a,é"', "'a'", "[]", '[2, 1, "a"]', "#{a: 1}", "(1..3)", "(3..-1)"]
EDGES += ["(|x| x)", "(|x, y| 1)", "huge"]


def test_no_operator_or_function_fails_but_as_a_script_error():
    forms = [(f"a {symbol} b", 2) for symbol in BINARY] + [
        ("a[b]", 2),
        ("a[b] = c", 3),
        ("a += b", 2),
        ("-a", 1),
    ]
    arities = sorted({(each.name, len(each.types)) for each in BUILTINS if len(each.types) < 4})
    forms += [(f"{name}({', '.join('abc'[:arity])})", arity) for name, arity in arities]
    chance, succeeded = random.Random(5), 0
    for form, arity in forms:
        source = f"let v = [{', '.join(EDGES)}]; let a = v[i]; let b = v[j]; let c = v[k]; {form}"
        script = RhaiScript(source, ["i", "j", "k", "huge"], SMALL)
        choices = list(itertools.product(range(len(EDGES)), repeat=arity))
        for choice in chance.sample(choices, min(len(choices), 150)):
            with contextlib.suppress(ScriptError):
                script.evaluate(
                    {"i": 0, "j": 0, "k": 0, "huge": 10**400, **dict(zip("ijk", choice, strict=False))}
                )
                succeeded += 1
    assert succeeded > 1000


@pytest.mark.parametrize("seed", range(40))
def test_deferred_copies_behave_as_immediate_ones(seed):
    chance = random.Random(seed)
    model = {name: [[], [[]]] for name in "abc"}
    lines = [f"let {name} = [[], [[]]];" for name in model]

    def place():
        text = chance.choice("abc")
        value = model[text]
        while value and chance.random() < 0.6:
            index = chance.randrange(len(value))
            text, value = f"{text}[{index}]", value[index]
        return text, value

    for _ in range(25):
        (target, held), (source, value) = place(), place()
        value, action = copy.deepcopy(value), chance.choice(["push", "assign", "extend", "reverse", "pop"])
        if action == "push":
            lines.append(f"{target}.push({source});")
            held.append(value)
        elif action == "assign":
            lines.append(f"{target} = {source}.map(|x| x);" if seed % 2 else f"{target} = {source};")
            held[:] = value
        elif action == "extend":
            lines.append(f"{target} += {source};")
            held.extend(value)
        elif held:
            lines.append(f"{target}.{action}();")
            getattr(held, action)()
    assert RhaiScript("\n".join([*lines, "#{a: a, b: b, c: c}"]), [], Limits()).evaluate({}) == model
