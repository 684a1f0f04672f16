import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.broker.routing.binding import Binding, Destination
from headrace.broker.routing.keys import filter_matches, swap_separators
from headrace.broker.routing.topic_tree import TopicTree
from tests.support.broker import Rig

LEVELS = st.sampled_from(["a", "b", "", "*", "$s", "x.y"])
TOPICS = st.lists(LEVELS, min_size=1, max_size=4).map("/".join).filter(bool)
FILTERS = st.tuples(st.lists(LEVELS | st.just("+"), max_size=4), st.sampled_from([[], ["#"]]))
WORDS = st.lists(st.sampled_from(["a", "b", "+"]), max_size=5)
PATTERNS = st.lists(st.sampled_from(["a", "b", "+", "*", "#"]), max_size=5)


def key_matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(key_matches(pattern[1:], words[skipped:]) for skipped in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and key_matches(pattern[1:], words[1:])


def matching_keys(keys, is_filter, topic, removed=0):
    tree = TopicTree()
    bindings = [Binding("", Destination(""), key, None, is_filter) for key in keys]
    for binding in bindings:
        tree.add(binding)
    for binding in bindings[:removed]:
        tree.remove(binding)
    return sorted(binding.key for binding in tree.match(topic))


@given(st.text("ab./", max_size=12))
def test_swapping_separators_undoes_itself(name):
    assert swap_separators(swap_separators(name)) == name
    assert swap_separators(name).count(".") == name.count("/")


@given(st.lists(FILTERS, max_size=12), TOPICS, st.integers(0, 4))
def test_the_tree_agrees_with_single_filters(filters, topic, removed):
    keys = [key for levels, tail in filters if (key := "/".join(levels + tail))]
    expected = sorted(key for key in keys[removed:] if filter_matches(key, topic))
    assert matching_keys(keys, True, topic, removed) == expected


@given(st.lists(PATTERNS, max_size=12), WORDS)
def test_the_tree_agrees_with_amqp_patterns(patterns, words):
    expected = sorted(".".join(pattern) for pattern in patterns if key_matches(pattern, words))
    assert matching_keys([".".join(pattern) for pattern in patterns], False, "/".join(words)) == expected


def test_many_hashes_in_one_pattern_do_not_explode():
    key = ".".join(["#", "a"] * 40)
    assert matching_keys([key], False, "/".join(["a"] * 120)) == [key]


@pytest.fixture
def rig():
    return Rig()


def test_a_cycle_of_exchanges_delivers_one_copy_and_survives_a_crash(rig):
    one, two = (rig.ns.declare_exchange(name, "fanout") for name in ("one", "two"))
    queue = rig.declare()
    for exchange, destination in ((one, two), (two, one), (one, queue), (two, queue)):
        rig.ns.bind(exchange, destination, "")
    rig.turn()
    rig.crash()
    rig.publish("any", exchange="two")
    assert rig.ns.sources["q"].depth() == 1


def test_a_remembered_route_follows_each_change(rig):
    queue = rig.declare()
    rig.publish("a/b", b"before", exchange="amq.topic")
    rig.ns.bind(rig.ns.topics, queue, "a.*")
    rig.publish("a/b", b"bound", exchange="amq.topic")
    rig.ns.unbind(rig.ns.topics, queue, "a.*")
    rig.publish("a/b", b"after", exchange="amq.topic")
    assert rig.consume().bodies() == [b"bound"]


def test_headers_decide_each_time_and_the_alternate_takes_the_rest(rig):
    exchange = rig.ns.declare_exchange("h", "headers", arguments={"alternate-exchange": "amq.fanout"})
    rig.ns.bind(exchange, rig.declare(), "", {"x-match": "all", "kind": "pump", "line": 2})
    rig.ns.bind(rig.ns.exchange("amq.fanout"), rig.declare("rest"), "")
    rig.publish("k", b"both", exchange="h", headers={"kind": "pump", "line": 2})
    rig.publish("k", b"one", exchange="h", headers={"kind": "pump"})
    assert (rig.consume().bodies(), rig.consume("rest").bodies()) == ([b"both"], [b"one"])


def test_auto_delete_exchanges_go_with_their_last_binding(rig):
    outer, inner = (rig.ns.declare_exchange(name, "topic", auto_delete=True) for name in ("outer", "inner"))
    queue = rig.declare()
    rig.ns.bind(outer, inner, "#")
    rig.ns.bind(inner, queue, "#")
    rig.ns.delete(queue)
    rig.turn()
    rig.crash()
    assert not {"outer", "inner"} & set(rig.ns.exchanges)


def test_copies_reach_further_queues_and_blind_ones_are_hidden(rig):
    for name in "abc":
        rig.declare(name)
    rig.publish("a", headers={"CC": ["b", "a"], "BCC": ["c"]})
    received = [[entry.message.properties.headers for entry in rig.consume(name).entries] for name in "abc"]
    assert received == [[{"CC": ["b", "a"]}]] * 3
