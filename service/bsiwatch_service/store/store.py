"""The parts of the store, over one link to Redis."""

import secrets
from collections.abc import Callable

from bsiwatch.clinical.times import DAY
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.archive.journal import Journal
from bsiwatch_service.patients.hour_store import Hours
from bsiwatch_service.patients.merges import Merges
from bsiwatch_service.patients.repository import Patients
from bsiwatch_service.patients.score_log import ScoreLog
from bsiwatch_service.settings import Settings
from bsiwatch_service.store import keys, scripts
from bsiwatch_service.store.client import Link
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.hashes import Documents, Passing

_LEASE = scripts.load(__name__, "lease")
LEASE_MILLISECONDS = 4000


class Store:
    def __init__(self, link: Link, settings: Settings) -> None:
        self.link, self._holder = link, secrets.token_hex(8).encode()
        self._retention = settings.retention_days * DAY
        self.champion: Callable[[], Scorer]  # set by whoever keeps the bundles
        self.patients = Patients(link, lambda: self.champion(), self._retention)
        self.hours = Hours(link, self._retention)
        self.scores = ScoreLog(link)
        self.merges = Merges(link)
        self.journal = Journal(link)
        self.clock = Clock(link, settings.clock == "events")
        self.control = Documents(link, keys.CONTROL)
        self.monitoring = Documents(link, keys.MONITORING)
        self.errands = Documents(link, keys.ERRANDS)
        self.unfinished = Documents(link, keys.UNFINISHED)
        self.answers = Passing(link, keys.ANSWER)
        self.sessions = Passing(link, keys.SESSION)

    def bundle(self, model: str) -> Documents:
        """A bundle's files by name."""
        return Documents(self.link, keys.BUNDLE + model.encode())

    async def ping(self) -> None:
        """Raises `Unavailable` unless Redis answers with its data loaded."""
        await self.link.one(b"GET", keys.FORMAT)

    async def hold_lease(self, name: bytes, above: int = 0) -> int:
        """Its fencing token, or 0 if another process holds it. A new one is `above` this."""
        lease = (keys.LEASE + name, self._holder, LEASE_MILLISECONDS, above)
        return int(await self.link.one(b"EVALSHA", _LEASE, 1, *lease))

    async def is_leased(self, name: bytes) -> bool:
        return bool(await self.link.one(b"EXISTS", keys.LEASE + name))
