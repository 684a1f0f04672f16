"""Patterns against a plain enumeration of what they match."""

import fnmatch
import itertools

import pytest

from headrace.access import patterns
from headrace.access.config import Permission, Role
from headrace.access.policy import AccessPolicy, ProtectedNames
from headrace.broker.routing.keys import filter_matches


def spelled(levels, longest):
    return [
        "/".join(each) for size in range(1, longest + 1) for each in itertools.product(levels, repeat=size)
    ]


TOPICS = spelled("abc", 4)
FILTERS = [each for each in spelled("ab+#", 3) if "#" not in each[:-1]]
MATCHED = {each: {topic for topic in TOPICS if filter_matches(each, topic)} for each in FILTERS}


def test_an_allow_covers_no_more_than_it_matches_and_a_deny_misses_nothing():
    for pattern, asked in itertools.product(FILTERS, repeat=2):
        assert patterns.filter_touches(pattern, asked) == bool(MATCHED[pattern] & MATCHED[asked])
        if (pattern, asked) != ("+/#", "#"):  # the same topics, refused all the same
            assert patterns.filter_covers(pattern, asked) == (MATCHED[asked] <= MATCHED[pattern])


def test_names_match_as_shell_patterns_do():
    def words(letters):
        return [each.replace("/", "") for each in spelled(letters, 4)]

    for pattern, name in itertools.product(words("ab*"), ["", *words("ab")]):
        assert patterns.name_covers(pattern, name) == fnmatch.fnmatchcase(name, pattern)


@pytest.mark.parametrize("client", ["+", "#", "*", "a/b", "a+", ""])
def test_a_client_id_cannot_widen_an_allow_or_slip_past_a_deny(client):
    names = {"topics": ("own/{client}/#",), "queues": ("own-{client}",)}
    allowing = AccessPolicy(
        [Role("r", (Permission(allow=("read",), **names),))], ProtectedNames(), "u", client
    )
    everything = Permission(allow=("read",), topics=("#",), queues=("*",))
    denying = AccessPolicy(
        [Role("r", (everything, Permission(deny=("read",), **names)))], ProtectedNames(), "u", client
    )
    for policy in (allowing, denying):
        for other in ("x", client):
            assert not policy.may("read", "default", "topic", f"own/{other}/t")
            assert not policy.may("read", "default", "queue", f"own-{other}")
    assert denying.may("read", "default", "topic", "else")


def test_a_value_that_looks_like_a_placeholder_stays_text():
    role = Role("r", (Permission(allow=("read",), topics=("{client}/{user}",)),))
    policy = AccessPolicy([role], ProtectedNames(), "ann", "{user}")
    assert policy.may("read", "default", "topic", "{user}/ann")
    assert not policy.may("read", "default", "topic", "ann/ann")


def test_asking_for_every_name_fails_on_any_denial():
    allow = Permission(allow=("read",), entity_types=("*",))
    deny = Permission(deny=("read",), entity_types=("Secret",), namespaces=("b",))
    policy = AccessPolicy([Role("r", (allow, deny))], ProtectedNames())
    answers = [policy.may("read", namespace, "entityType", "*") for namespace in ("a", "b", "*")]
    assert answers == [True, False, False]
