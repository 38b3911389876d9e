"""Making Redis rewrite its files, so that they no longer hold what was deleted."""

import asyncio

from bsiwatch_service.errors import Unavailable
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.cluster import FAILURES
from bsiwatch_service.store.nodes import Node


async def rewrite_files(client: RedisClient) -> None:
    """Have every server write its append-only file afresh, from what it holds now."""
    nodes = client.topology.members()
    extra = []
    try:
        if not client.topology.is_cluster:
            listed = await nodes[0].list_replicas()
            extra = [nodes[0].sibling(replica["ip"], int(replica["port"])) for replica in listed]
        for node in (*nodes, *extra):
            await _rewrite(node)
    except FAILURES as error:
        raise Unavailable(f"Redis could not rewrite its files ({type(error).__name__})") from None
    finally:
        await asyncio.gather(*(node.close() for node in extra))


async def _rewrite(node: Node) -> None:
    # A rewrite that is already under way began too early.
    if (await _idle(node))["aof_enabled"] == "1":
        await node.one(b"BGREWRITEAOF")
        if (await _idle(node))["aof_last_bgrewrite_status"] != "ok":
            raise Unavailable("Redis could not rewrite its append-only file: see its log")


async def _idle(node: Node) -> dict[str, str]:
    while True:
        async with asyncio.timeout(10):
            info = await node.info(b"persistence")
        if info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0":
            return info
        await asyncio.sleep(0.05)
