"""The parts of the store, over one link to Redis."""

import secrets
from collections.abc import Callable

from bsiwatch.clinical.times import DAY
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.patients.hour_store import HourStore
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.patients.repository import PatientRepository
from bsiwatch_service.patients.score_log import ScoreLog
from bsiwatch_service.settings import Settings
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import HashStore, TtlStore

_LEASE = scripts.load(__name__, "lease")
LEASE_MILLISECONDS = 4000


class Store:
    def __init__(self, client: RedisClient, settings: Settings) -> None:
        self.client = client
        self._holder = secrets.token_hex(8).encode()
        self._retention = settings.retention_days * DAY
        self.champion: Callable[[], Scorer]  # set by whoever keeps the bundles
        self.patients = PatientRepository(client, lambda: self.champion(), self._retention)
        self.hours = HourStore(client, self._retention)
        self.scores = ScoreLog(client)
        self.merges = MergeStore(client)
        self.journal = Journal(client)
        self.clock = Clock(client, settings.clock == "events")
        self.control = HashStore(client, keys.CONTROL)
        self.monitoring = HashStore(client, keys.MONITORING)
        self.errands = HashStore(client, keys.ARCHIVER_REQUESTS)
        self.unfinished = HashStore(client, keys.UNFINISHED)
        self.answers = TtlStore(client, keys.ANSWER)
        self.sessions = TtlStore(client, keys.SESSION)

    def bundle(self, model: str) -> HashStore:
        """A bundle's files by name."""
        return HashStore(self.client, keys.BUNDLE + model.encode())

    async def ping(self) -> None:
        """Raises `Unavailable` unless Redis answers with its data loaded."""
        await self.client.one(b"GET", keys.FORMAT)

    async def hold_lease(self, name: bytes, above: int = 0) -> int:
        """Its fencing token, or 0 if another process holds it. A new one is `above` this."""
        lease = (keys.LEASE + name, self._holder, LEASE_MILLISECONDS, above)
        return int(await self.client.one(b"EVALSHA", _LEASE, 1, *lease))

    async def is_leased(self, name: bytes) -> bool:
        return bool(await self.client.one(b"EXISTS", keys.LEASE + name))
