"""What a head gives back, beside a plain list of what it was given."""

from hypothesis import given
from hypothesis import strategies as st

from headrace.twins.history.head import Head
from headrace.twins.history.unflushed import head_columns, is_among
from headrace.twins.log.changes import READING, UPDATED, Change, InstanceChange

SHAPE = b'{"type":"Property","observedAt":-1}'
VALUES = st.sampled_from([1.5, 7, True, False, 2**53 + 1, -(2**63) + 1, "on", "12", b"[1]", None])
ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), VALUES, st.booleans()), max_size=30)


def head_of(rows, first_stamp):
    """With its series' keys, by their numbers."""
    head = Head(0)
    for stamp, (key, time, value, replaces) in enumerate(rows, first_stamp):
        change = Change("default", "urn:a", ["A"], READING, UPDATED, stamp)
        change.instances.append(InstanceChange(str(key), None, time, value, SHAPE, stamp))
        change.instances[0].replaces = replaces
        head.add(change)
    series = head.namespaces["default"]["urn:a"].series if rows else {}
    return head, {number: int(name) for name, number in series.items()}


@given(ROWS, ROWS, st.integers(0, 60))
def test_a_replacement_hides_only_what_came_before_it_at_its_time(older, newer, until):
    columns, replacing = head_columns(dict([head_of(older, 1), head_of(newer, 1 + len(older))]), until)
    kept, replaced = [], set()
    for stamp, (key, time, value, replaces) in enumerate((older + newer)[:until], 1):
        if replaces:
            replaced.add((key, time))
            kept = [row for row in kept if row[:2] != (key, time)]
        kept.append((key, time, stamp, repr(value)))
    found = (
        columns.keys.tolist(),
        columns.times.tolist(),
        columns.stamps.tolist(),
        map(repr, columns.values()),
    )
    assert list(zip(*found, strict=True)) == sorted(kept)
    assert is_among(columns, replacing).tolist() == [row[:2] in replaced for row in sorted(kept)]


def test_a_head_grows_while_its_rows_are_being_read():
    head, _ = head_of([(0, 0, 1.5, False)], 1)
    reading = head.rows()
    before = bytes(reading)
    change = Change("default", "urn:a", ["A"], READING, UPDATED, 2)
    change.instances += [InstanceChange("0", None, time, 2.5, SHAPE, 2) for time in range(1, 2000)]
    head.add(change)
    assert bytes(reading) == before
    assert head_columns({head: {0: 1}})[0].times.tolist() == list(range(2000))
