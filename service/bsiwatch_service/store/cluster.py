"""Which server holds which key: one Redis, or the primaries of a Redis Cluster.

Each node's replicas must be counted here anyway, and redis-py's cluster pipeline costs about twice
as much for each command, so commands are routed here too.
"""

import asyncio
import re
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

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
    """The servers of one Redis or Redis Cluster, and the primary of each slot."""

    def __init__(self, url: str, trial: bool) -> None:
        """`url` may list several nodes of one cluster, separated by commas. Any one will do."""
        self._urls = re.split(r",\s*(?=rediss?://)", url)
        self._trial = trial
        self._seeds = list(map(Node.at, self._urls))
        self.seed = self._seeds[0]
        self.is_cluster = False
        self.primaries = [self.seed]
        self._members: dict[_Address, Node] = {}
        self._owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._patience_seconds = 2.0

    async def learn(self) -> None:
        """Find the servers. Raise `StartError` for a Redis that the service must not use."""
        about = await self._find_seed()
        if int(about["redis_version"].partition(".")[0]) < 7:
            raise StartError(f"Redis 7.0 or later is needed, and this is {about['redis_version']}")
        self.is_cluster = about.get("cluster_enabled") == "1"
        if self.is_cluster:
            name = b"cluster-node-timeout"
            timeout = int((await self.seed.settings(name)).get(name, 15000))
            self._patience_seconds = 2 + timeout / 1000
            for shard in await self._shards(self.seed):
                self._adopt(shard)
        elif len(self._seeds) > 1:
            raise StartError("several Redis URLs are for the nodes of one Redis Cluster")
        elif about["role"] != "master":
            raise StartError("the Redis URL names a replica: give the primary's")
        # A node that is away is left to `watch`: the other shards can serve without it.
        await asyncio.gather(*map(self._meet, self.members()))

    def urls(self) -> str:
        """Return the given URLs and then every member's, in case the given ones are down."""
        first = urlsplit(self._urls[0])
        login = "".join(first.netloc.rpartition("@")[:2])
        hosts = (
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self._members
        )
        members = (first._replace(netloc=login + host).geturl() for host in hosts)
        return ",".join(dict.fromkeys([*self._urls, *members]))

    async def _find_seed(self) -> dict[str, str]:
        sections = (b"server", b"cluster", b"replication")
        if len(self._seeds) > 1:
            asked = (
                asyncio.wait_for(seed.info(*sections), _ASKING_SECONDS / 2) for seed in self._seeds
            )
            answers = await asyncio.gather(*asked, return_exceptions=True)
            for seed, about in zip(self._seeds, answers, strict=True):
                if isinstance(about, dict):
                    self.seed = seed
                    return about
        return await self.seed.info(*sections)

    async def _meet(self, node: Node) -> None:
        with suppress(*FAILURES) if self.is_cluster else nullcontext():
            async with asyncio.timeout(_ASKING_SECONDS / 2 if self.is_cluster else None):
                if not self._trial:
                    await node.require_durable()
                if node in self.primaries:
                    await node.count_replicas(self._patience_seconds)

    def members(self) -> list[Node]:
        """One Redis, or the cluster's primaries and replicas that have not failed."""
        return list(self._members.values()) if self.is_cluster else [self.seed]

    def owner(self, key: bytes) -> Node:
        if (node := self._owners[slot_of(key)]) is None:
            raise ClusterDownError("no node serves this slot")
        return node

    def shards_without_replica(self) -> int:
        """Count the shards with one copy, apart from a lone Redis that never had a replica."""
        exposed = [node for node in self.primaries if self.is_cluster or node.had_replicas]
        return sum(not node.replicas for node in exposed)

    async def watch(self) -> None:
        """Follow failovers, moved slots and replicas, for as long as the client is open."""
        while True:
            await asyncio.sleep(0.5)
            views = await asyncio.gather(*map(self._look_at, self.members()))
            if not self.is_cluster:
                continue
            if not any(views):  # Their addresses may all have changed.
                views = await asyncio.gather(*map(self._look_at, self._seeds))
            shards = [shard for view in views for shard in view]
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
                served = [shard for shard in shards if shard.nodes[0] is node]
                for shard in served:
                    if (
                        self._owners[shard.first] is not node
                        or self._owners[shard.last] is not node
                    ):
                        self._adopt(shard)
                if served or not self.is_cluster:
                    failed = bool(served) and len(served[0].nodes) == 1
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
        self.primaries = [node for node in dict.fromkeys(self._owners) if node is not None]

    async def close(self) -> None:
        await asyncio.gather(*(node.close() for node in {*self._seeds, *self._members.values()}))
