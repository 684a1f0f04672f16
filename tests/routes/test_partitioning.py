"""Splitting a route across a cluster's partitions must not change what it puts out."""

import json
import random
from pathlib import Path

import msgspec
import pytest

from headrace.broker.message import Message
from headrace.core.clock import ManualClock
from headrace.routes.config import ProcessorConfig
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import RoutePlan
from headrace.twins.sharding import shard_of
from tests.support.routes import Simulated, as_bytes, route, update

COUNT = {"aggregate": {"window": 3, "fn": ["sum"]}}
BY_SIGNAL = {"aggregate": {"window": 3, "fn": ["sum"], "by": "body.signal.id"}}
INPUTS = {"source": "inputs.a.value", "inputs": {"a": {"signalId": "s0", "required": True}}}


def partitioner(*pipeline, **settings):
    config = msgspec.convert({"routes": [route("r", *pipeline, publish={}, **settings)]}, ProcessorConfig)
    return Partitioner(RoutePlan(config, config.routes[0], Path(), ManualClock()), 4)


@pytest.mark.parametrize(
    ("pipeline", "is_split"),
    [
        ([], True),
        ([{"sample": {"everyN": 2}}, {"split": {}}, COUNT], True),
        ([{"script": INPUTS}, COUNT], True),
        ([{"filter": {"quality": "GOOD"}}, BY_SIGNAL], True),
        ([{"sample": {"everyN": 2}}, BY_SIGNAL], False),
        ([{"project": {"set": {"signal": {"id": "all"}}}}, BY_SIGNAL], False),
        ([{"script": INPUTS | {"output": {"topic": "derived"}}}, COUNT], False),
        ([{"dedupe": {}}], False),
    ],
)
def test_the_partitions_together_put_out_what_one_server_would(pipeline, is_split):
    chance, split = random.Random(0), partitioner(*pipeline)
    whole, parts, used = (
        Simulated(*pipeline, publish={}),
        [Simulated(*pipeline, publish={}) for _ in range(4)],
        set(),
    )
    for number in range(300):
        payload = update(number, signal=f"s{chance.randrange(5)}", device=f"d{chance.randrange(9)}")
        used.add(partition := split.of(Message("in/r", as_bytes(payload), 0)))
        whole.send(payload)
        parts[partition].send(payload)
    expected = sorted(map(json.dumps, whole.bodies()))
    assert expected and sorted(json.dumps(body) for part in parts for body in part.bodies()) == expected
    assert (len(used) > 1) == is_split


def test_partition_by_overrides_the_stages_and_an_unreadable_message_has_a_partition_too():
    split = partitioner({"dedupe": {}}, partitionBy="{topic[1]}")
    assert len({split.of(Message(f"in/{n}", b"1", 0)) for n in range(30)}) == 4
    assert split.of(Message("in/1", b"\xff{", 0)) in range(4)


def test_an_edge_node_and_its_devices_share_a_partition():
    split = partitioner({"sparkplug": {}}, COUNT)
    for node in range(20):
        topics = [f"spBv1.0/g/NBIRTH/n{node}", f"spBv1.0/g/DDATA/n{node}/a", f"spBv1.0/g/DDEATH/n{node}/b"]
        assert len({split.of(Message(topic, b"", 0)) for topic in topics}) == 1


@pytest.mark.parametrize(
    ("twin", "entity_id"),
    [({}, "urn:ngsi-ld:Pump:in:{}"), ({"id": "urn:plant:{topic[1]}"}, "urn:plant:{}")],
)
def test_a_reading_that_names_no_device_goes_to_the_shard_of_its_twin(twin, entity_id):
    live = {"id": "r", "subscribe": ["in/#"], "target": "twin", "twin": {"type": "Pump"} | twin}
    config = msgspec.convert({"routes": [live]}, ProcessorConfig)
    split = Partitioner(RoutePlan(config, config.routes[0], Path(), ManualClock()), 4)
    for name in map(str, range(20)):
        assert split.of(Message(f"in/{name}/rpm", b"1", 0)) + 1 == shard_of("x", entity_id.format(name), 4)
