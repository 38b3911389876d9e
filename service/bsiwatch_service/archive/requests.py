"""The archiver's side of `ArchiverClient`: taking workers' requests, and answering them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from bsiwatch.clinical.times import SECOND
from bsiwatch.errors import BsiwatchError
from bsiwatch.formats.archive.files import Fenced
from bsiwatch_service.archive.client import TIMEOUT_SECONDS, RequestKind
from bsiwatch_service.archive.erasure import SaveProgress
from bsiwatch_service.errors import ArchiveUnusable, RequestError, Unavailable, log_failure
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import HashStore, TtlStore

Handler = Callable[[RequestKind, dict[str, Any], SaveProgress], Awaitable[object]]
_ANSWER_SECONDS = 30


class RequestServer:
    """Runs each request in a task of its own. One stays in Redis until it is done."""

    def __init__(self, client: RedisClient, handler: Handler) -> None:
        self._requests = HashStore(client, keys.ARCHIVER_REQUESTS)
        self._answers = TtlStore(client, keys.ANSWER)
        self._handler = handler
        self._running: dict[str, asyncio.Task[None]] = {}

    async def take_new(self) -> None:
        for name, packed in (await self._requests.all()).items():
            if name not in self._running:
                self._running[name] = asyncio.create_task(self._run(name, packed))

    async def _run(self, name: str, packed: bytes) -> None:
        kind, arguments = orjson.loads(packed)
        awaited = wall_time() - int(name.partition("-")[0]) < TIMEOUT_SECONDS * SECOND
        try:
            if awaited or kind == "erase":
                status, answer = await self._outcome(name, kind, arguments)
                if awaited:
                    packed = orjson.dumps((status, answer))
                    await self._answers.put(name.encode(), packed, _ANSWER_SECONDS)
                if kind == "erase" and status != 200:
                    await asyncio.sleep(5)  # It is then taken again, until it is done.
                    return
            await self._requests.remove(name)
            await asyncio.sleep(2)  # A read from before the removal may still list it.
        except (Unavailable, Fenced):
            pass  # It is still listed, for whoever holds the lease.
        finally:
            del self._running[name]

    async def _outcome(
        self, name: str, kind: RequestKind, arguments: dict[str, Any]
    ) -> tuple[int, object]:
        async def save(state: dict[str, Any]) -> None:
            await self._requests.put({name: orjson.dumps((kind, state))})

        try:
            return 200, await self._handler(kind, arguments, save)
        except Fenced:
            raise
        except RequestError as error:
            return error.status, str(error)
        except (OSError, BsiwatchError) as error:
            return Unavailable.status, str(ArchiveUnusable(error))
        except Exception as error:
            log_failure(f"The request to {kind}", error)
            return 500, "an internal error, which has been logged"
