"""Which server holds which key: one Redis, or the primaries of a Redis Cluster.

redis-py's cluster client cannot put WAIT on the connection that made a write, so it is not used.
"""

import asyncio
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import ClusterDownError, RedisError

from bsiwatch_service.errors import StartError
from bsiwatch_service.store.nodes import Command, Node

FAILURES = (RedisError, OSError)
_ASKING_SECONDS = 0.5
_Address = tuple[str, int]


class _Shard(NamedTuple):
    """A range of slots, its primary, and then its replicas that have not failed."""

    first: int
    last: int
    nodes: list[Node]


def key_of(command: Command) -> bytes:
    key = command[3 if command[0] in (b"EVALSHA", b"EVAL") else 1]
    assert isinstance(key, bytes)
    return key


def slot_of(key: bytes) -> int:
    return _slot(key[: key.find(b"}") + 1] or key)


_slot = lru_cache(maxsize=1024)(key_slot)


class Topology:
    def __init__(self, url: str, trial: bool) -> None:
        self.seed, self._trial = Node.at(url), trial
        self.is_cluster = False
        self.primaries = [self.seed]
        self._members: dict[_Address, Node] = {}
        self._owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._patience_seconds = 2.0

    async def learn(self) -> None:
        """Raises `StartError` for a Redis that the service must not use."""
        about = await self.seed.info(b"server", b"cluster", b"replication")
        if int(about["redis_version"].partition(".")[0]) < 7:
            raise StartError(f"Redis 7.0 or later is needed, and this is {about['redis_version']}")
        self.is_cluster = about.get("cluster_enabled") == "1"
        if self.is_cluster:
            name = b"cluster-node-timeout"
            timeout = int((await self.seed.settings(name)).get(name, 15000))
            self._patience_seconds = 2 + timeout / 1000
            for shard in await self._shards(self.seed):
                self._adopt(shard)
        elif about["role"] != "master":
            raise StartError("the Redis URL names a replica: give the primary's")
        if not self._trial:
            await asyncio.gather(*(node.require_durable() for node in self.members()))
        await asyncio.gather(*(n.count_replicas(self._patience_seconds) for n in self.primaries))

    def members(self) -> list[Node]:
        """One Redis, or the cluster's primaries and replicas that have not failed."""
        return list(self._members.values()) if self.is_cluster else [self.seed]

    def owner(self, key: bytes) -> Node:
        if (node := self._owners[slot_of(key)]) is None:
            raise ClusterDownError("no node serves this slot")
        return node

    def shards_without_replica(self) -> int:
        """A lone Redis that has never had a replica is not counted."""
        exposed = [node for node in self.primaries if self.is_cluster or node.had_replicas]
        return sum(not node.replicas for node in exposed)

    async def watch(self) -> None:
        """Follow failovers, moved slots and replicas, for as long as the link is open."""
        while True:
            await asyncio.sleep(0.5)
            views = await asyncio.gather(*map(self._look_at, self.members()))
            if not self.is_cluster:
                continue
            shards = [shard for view in views for shard in view] or await self._look_at(self.seed)
            listed = {node for shard in shards for node in shard.nodes} | set(self.primaries)
            for address, node in list(self._members.items()):
                if shards and node not in listed:
                    await self._members.pop(address).close()

    async def _look_at(self, node: Node) -> list[_Shard]:
        shards: list[_Shard] = []
        with suppress(*FAILURES):
            async with asyncio.timeout(_ASKING_SECONDS):
                shards = await self._shards(node) if self.is_cluster else []
                # A primary speaks only for itself, since the others may not have heard yet.
                own = [shard for shard in shards if shard.nodes[0] is node]
                for shard in own:
                    if (
                        self._owners[shard.first] is not node
                        or self._owners[shard.last] is not node
                    ):
                        self._adopt(shard)
                if own or not self.is_cluster:
                    failed = bool(own) and len(own[0].nodes) == 1
                    await node.count_replicas(self._patience_seconds, failed)
        return shards

    async def _shards(self, node: Node) -> list[_Shard]:
        return [
            _Shard(first, last, [self._member(host, port) for host, port, *_ in nodes])
            for first, last, *nodes in await node.one(b"CLUSTER", b"SLOTS")
        ]

    def _member(self, host: bytes | None, port: int) -> Node:
        address = (host.decode() if host else self.seed.host, port)
        if address not in self._members:
            self._members[address] = self.seed.sibling(*address)
        return self._members[address]

    def _adopt(self, shard: _Shard) -> None:
        primary, *replicas = shard.nodes
        primary.expect(len(replicas))
        self._owners[shard.first : shard.last + 1] = [primary] * (shard.last + 1 - shard.first)
        self.primaries = [each for each in dict.fromkeys(self._owners) if each is not None]

    async def close(self) -> None:
        await asyncio.gather(*(node.close() for node in {self.seed, *self._members.values()}))
