"""Reading a partition's stream."""

import asyncio
from contextlib import aclosing
from functools import partial

from headrace.storage.jetstream.partition_stream import PartitionStream, StreamEntry
from tests.support.cluster import connected


async def test_reading_goes_on_while_no_consumer_can_be_made_and_repeats_nothing_once_one_can():
    async with connected() as nats, asyncio.timeout(90):
        streams, stream = nats.streams, PartitionStream(nats, 1)  # the cluster itself has only partition 0
        name, subject = nats.partition_stream(1)

        def ask(request, *arguments, **options):
            return nats.persist("prepare", partial(request, *arguments, **options))

        async def pass_through(number):
            entry = StreamEntry(f"sender {number}", 0, {}, [])
            assert (await stream.append(entry), entry) == await anext(entries)

        await ask(streams.add_stream, name=name, subjects=[subject], max_consumers=1, allow_direct=True)
        await ask(streams.add_consumer, name, durable_name="rival")
        async with aclosing(stream.follow(0)) as entries:
            for number in range(3):
                await pass_through(number)
            await ask(streams.delete_consumer, name, "rival")
            while not any(each.delivered.consumer_seq for each in await ask(streams.consumers_info, name)):
                await pass_through(number := number + 1)
            await pass_through(number + 1)
