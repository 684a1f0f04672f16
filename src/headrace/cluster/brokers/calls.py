"""Calls to the brokers, by number or by namespace."""

import asyncio
import contextlib
from typing import Any

from headrace.cluster.brokers.directory import Directory
from headrace.cluster.leases import BROKER_UNITS, HOME_BROKER
from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import RpcClient, UnitUnavailable


class Brokers:
    def __init__(self, member: Member, directory: Directory) -> None:
        self.directory = directory
        self.by_number = [RpcClient(member, unit) for unit in BROKER_UNITS]
        self.home = self.by_number[HOME_BROKER]

    def of(self, namespace: str) -> RpcClient:
        return self.by_number[self.directory.broker_of(namespace)]

    def others(self) -> list[RpcClient]:
        """The brokers in use, except the caller's own."""
        return [self.by_number[each] for each in range(self.directory.in_use) if each != self.directory.own]

    async def ask_others(self, name: str, *arguments: object) -> list[Any]:
        """Calls every other broker, and returns the answers of those that are up."""
        answers: list[Any] = []

        async def ask(broker: RpcClient) -> None:
            with contextlib.suppress(UnitUnavailable):
                answers.append(await broker.call(name, *arguments))

        await asyncio.gather(*(ask(each) for each in self.others() if each.is_open))
        return answers
