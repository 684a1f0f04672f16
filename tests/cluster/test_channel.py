"""Channels over a network that drops, repeats and reorders, as core NATS may while servers fail."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from headrace.cluster.transport.channel import Endpoint


class Network:
    def __init__(self, seed, loss):
        self.chance = random.Random(seed)
        self.loss = loss
        self.endpoints = {}
        self.under_way = []

    def endpoint(self):
        endpoint = Endpoint(SimpleNamespace(name="test", chunk_bytes=64))
        endpoint.publish = lambda to, data: self.under_way.append((to, endpoint.address, data))
        self.endpoints[endpoint.address] = endpoint
        return endpoint

    async def run(self, rounds):
        for _ in range(rounds):
            await asyncio.sleep(0)
            packets, self.under_way = self.under_way, []
            for packet in packets:
                if self.chance.random() < self.loss:
                    self.under_way += [packet] * self.chance.randrange(3)
                else:
                    to, sender, data = packet
                    await self.endpoints[to]._receive(SimpleNamespace(data=data, reply=sender))
            for endpoint in self.endpoints.values():
                for channel in list(endpoint._channels.values()):
                    channel.tick()


def echo_service(endpoint):
    accepted, heard = [], []

    def accept(channel):
        def echo(frames):
            heard.extend(frames)
            for frame in frames:
                channel.send(frame)

        accepted.append(channel)
        channel.on_frames = echo

    endpoint.services["echo"] = accept
    return accepted, heard


@pytest.mark.parametrize("seed", range(20))
async def test_frames_arrive_once_and_in_order(seed):
    network = Network(seed, 0.2)
    near, far = network.endpoint(), network.endpoint()
    echo_service(far)
    channel, sent, echoed = near.open(far.address, "echo"), [], []
    channel.on_frames = echoed.extend
    for number in range(40):
        sent.append([number, network.chance.randbytes(network.chance.randrange(200))])
        channel.send(sent[-1])
        await network.run(network.chance.randrange(3))
    await network.run(600)
    assert echoed == sent


async def test_what_is_resent_to_a_closed_channel_is_not_taken_for_a_new_one():
    network = Network(0, 0)
    near, far = network.endpoint(), network.endpoint()
    accepted, heard = echo_service(far)
    channel = near.open(far.address, "echo")
    [hello] = network.under_way
    channel.send(["once"])
    await network.run(3)
    accepted[0].close()
    network.under_way = [hello]  # the acknowledgement and the reset are lost, and the greeting comes again
    await network.run(30)
    assert heard == [["once"]]
    assert channel.closed and all(each.closed for each in accepted)


async def test_a_frame_that_cannot_be_packed_closes_its_channel_instead_of_blocking_it():
    network = Network(0, 0)
    near, far = network.endpoint(), network.endpoint()
    accepted, heard = echo_service(far)
    channel = near.open(far.address, "echo")
    await network.run(3)
    channel.send([2**70])
    channel.send(["later"])
    await network.run(3)
    assert channel.closed and accepted[0].closed and heard == []


async def test_a_service_that_is_not_offered_refuses():
    network = Network(0, 0)
    channel = network.endpoint().open(network.endpoint().address, "nothing")
    await network.run(3)
    assert channel.closed
