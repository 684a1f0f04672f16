"""Reading a partition's stream."""

import asyncio
from contextlib import aclosing

from headrace.storage.jetstream.partition_stream import PartitionStream, StreamEntry
from tests.support.cluster import connected


async def test_reading_goes_on_while_no_consumer_can_be_made_and_repeats_nothing_once_one_can():
    async with connected() as nats, asyncio.timeout(60):
        stream, streams = PartitionStream(nats, 0), nats.streams
        await streams.delete_stream(stream.name)
        await streams.add_stream(
            name=stream.name, subjects=[nats.partition_stream(0)[1]], max_consumers=1, allow_direct=True
        )
        await streams.add_consumer(stream.name, durable_name="rival")

        async def pass_through(number):
            entry = StreamEntry(f"sender {number}", 0, {}, [])
            assert (await stream.append(entry), entry) == await anext(entries)

        async with aclosing(stream.follow(0)) as entries:
            for number in range(3):
                await pass_through(number)
            await streams.delete_consumer(stream.name, "rival")
            while not any(each.delivered.consumer_seq for each in await streams.consumers_info(stream.name)):
                await pass_through(number := number + 1)
            await pass_through(number + 1)
