"""Small things that concern no one patient: each is a field of a hash."""

import asyncio
from collections.abc import Mapping

from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.scripts import even_when_full

_SWAP = scripts.load(__name__, "swap")
# Each worker reads the control documents this often.
POLL_SECONDS = 0.1


async def until_polled() -> None:
    """Wait until every worker has seen a change to the control documents."""
    await asyncio.sleep(3 * POLL_SECONDS)


class HashStore:
    """Small documents in one Redis hash.

    They can be written at Redis's memory limit too, when an operator needs them most.
    """

    def __init__(self, client: RedisClient, key: bytes) -> None:
        self._client = client
        self._key = key

    async def all(self) -> dict[str, bytes]:
        flat = await self._client.one(b"HGETALL", self._key)
        return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}

    async def get(self, *names: str) -> list[bytes | None]:
        return list(await self._client.one(b"HMGET", self._key, *(name.encode() for name in names)))

    async def names(self) -> list[str]:
        return [name.decode() for name in await self._client.one(b"HKEYS", self._key)]

    async def put(self, documents: Mapping[str, bytes], even_when_full: bool = True) -> None:
        flat = [part for name, value in documents.items() for part in (name.encode(), value)]
        command = (b"HSET", self._key, *flat)
        await self._client.one(*(scripts.even_when_full(*command) if even_when_full else command))

    async def put_if_absent(self, name: str, document: bytes) -> None:
        await self._client.one(*even_when_full(b"HSETNX", self._key, name.encode(), document))

    async def remove(self, *names: str) -> None:
        await self._client.one(b"HDEL", self._key, *(name.encode() for name in names))

    async def swap(
        self, name: str, before: bytes | None, after: bytes | None, journal_entry: Command
    ) -> bool:
        """Change a document that is still `before`, and write `journal_entry` with the change.

        None stands for an absent document. Return whether it was changed.
        """
        used = (self._key, keys.COMMON.journal)
        values = (name.encode(), before or b"", after or b"")
        return bool(await self._client.one(b"EVALSHA", _SWAP, 2, *used, *values, *journal_entry))


def control_store(client: RedisClient) -> HashStore:
    """Return the documents that every worker follows."""
    return HashStore(client, keys.CONTROL)


def monitoring_store(client: RedisClient) -> HashStore:
    """Return the archiver's reports, and the site's baseline."""
    return HashStore(client, keys.MONITORING)


def bundle_store(client: RedisClient, model: str) -> HashStore:
    """Return a bundle's files by name."""
    return HashStore(client, keys.BUNDLE + model.encode())


class TtlStore:
    """Values that Redis forgets after a time, such as sessions."""

    def __init__(self, client: RedisClient, prefix: bytes) -> None:
        self._client = client
        self._prefix = prefix

    async def put(self, name: bytes, value: bytes, seconds: int) -> None:
        await self._client.one(*even_when_full(b"SET", self._prefix + name, value, b"EX", seconds))

    async def put_if_absent(self, name: bytes, seconds: int) -> bool:
        command = even_when_full(b"SET", self._prefix + name, b"", b"NX", b"EX", seconds)
        return await self._client.one(*command) is not None

    async def get(self, name: bytes) -> bytes | None:
        value: bytes | None = await self._client.one(b"GET", self._prefix + name)
        return value

    async def take(self, name: bytes) -> bytes | None:
        """Return a value and delete it, so that only one caller ever gets it."""
        value: bytes | None = await self._client.one(b"GETDEL", self._prefix + name)
        return value
