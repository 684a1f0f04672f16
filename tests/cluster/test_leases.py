"""Leases on real JetStream, between processes that do not hear each other."""

import pytest

from headrace.cluster.leases import BROKER, Leases
from headrace.cluster.roster import Roster
from headrace.cluster.transport.channel import Endpoint
from headrace.storage.errors import Superseded
from tests.support.cluster import connected


def rival(nats):
    roster = Roster(Endpoint(nats), "node", "wires", 1)
    roster.beats = 100  # so long that whoever it has not heard counts as gone
    return Leases(nats, roster, pytest.fail)


async def test_an_owner_that_stood_still_after_taking_its_lease_finds_that_out():
    async with connected() as nats:
        slow, next_one = rival(nats), rival(nats)
        assert await slow.take(BROKER) < await next_one.take(BROKER)
        await next_one.confirm(BROKER)
        with pytest.raises(Superseded):
            await slow.confirm(BROKER)


async def test_epochs_rise_even_if_nats_has_gone_back_in_time():
    async with connected() as nats:
        epochs = [await rival(nats).take(BROKER) for _ in range(3)]
        await nats.streams.delete_key_value(f"{nats.name}_leases")
        await nats.set_up(3, 1)
        assert await rival(nats).take(BROKER) > max(epochs)
