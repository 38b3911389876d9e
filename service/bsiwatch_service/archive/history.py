"""A patient's history and the audit trail, which reach back into the archive."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bsiwatch.clinical.events import Patient
from bsiwatch.errors import BsiwatchError
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.errors import ArchiveUnusable, NotFound, Unavailable
from bsiwatch_service.helper import HelperProcess
from bsiwatch_service.patients.hour_store import HourStore
from bsiwatch_service.patients.lookup import UNKNOWN
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.patients.score_log import HistoryEntry, ScoreLog
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import control_store
from bsiwatch_service.store.keys import ARCHIVE, PatientKeys


class Period(NamedTuple):
    """Inclusive bounds in time, either of which may be open."""

    since: int | None
    until: int | None


class HistoryReader:
    """Reads from Redis where it can, and otherwise from the archive, in a helper process."""

    def __init__(
        self,
        client: RedisClient,
        folder: Path,
        archiver: ArchiverClient,
        hours: HourStore,
        scorer: PatientScorer,
    ) -> None:
        self._client = client
        self._folder = folder
        self._archiver = archiver
        self._hours = hours
        self._scorer = scorer
        self.helper = HelperProcess("reads of the archive")

    async def scores(
        self, patient: Patient, period: Period, kinds: Sequence[bool], limit: int, now: int
    ) -> tuple[PatientKeys, list[HistoryEntry]]:
        """Return the patient's survivor, and at least their newest `limit` scores, oldest first.

        `kinds` lists the values of `official` wanted.
        """
        snapshots = await self._scorer.read([PatientKeys(patient)], now)
        if snapshots:
            patient_keys = snapshots[0].patient_keys
        else:
            survivors = await MergeStore(self._client).survivors([patient])
            patient_keys = PatientKeys(survivors.get(patient, patient))
        entries = await ScoreLog(self._client).history(patient_keys, *period, kinds, limit)
        complete_since = await self._hours.complete_since(patient_keys, kinds, now)
        oldest_wanted = entries[0].stored_score.result.at if len(entries) == limit else period.since
        if complete_since is not None and (
            not snapshots or oldest_wanted is None or oldest_wanted < complete_since
        ):
            archived = await self._read("read_history", patient, period, kinds, limit)
            if archived is not None:
                return patient_keys, archived
        if not snapshots:
            raise NotFound(UNKNOWN)
        return patient_keys, entries

    async def audit(
        self, patient: Patient | None, by: str | None, period: Period, limit: int
    ) -> list[dict[str, Any]]:
        """Return audit entries, newest first."""
        return list(await self._read("read_audit", patient, by, period, limit))

    async def _read(
        self,
        query: Literal["read_history", "read_audit"],
        patient: Patient | None,
        *arguments: object,
    ) -> Any:
        await self._archiver.ask("drain")
        (identity,) = await control_store(self._client).get(ARCHIVE)
        identifiers = patient and await MergeStore(self._client).identifiers(patient)
        call = partial(
            _query, self._folder, (identity or b"").decode(), query, identifiers, *arguments
        )
        try:
            return await self.helper.run(call)
        except Unavailable:
            raise
        except (OSError, BsiwatchError) as error:
            raise ArchiveUnusable(error) from None


def _query(folder: Path, identity: str, query: str, *arguments: object) -> object:
    from bsiwatch_service.archive import reader  # Only the helper process loads Arrow.

    return getattr(reader, query)(reader.open_archive(folder, identity), *arguments)
