"""The log of recent scores. Nothing in it ever changes, and the archive has the older ones."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys

_LOG_SCORE = scripts.load(__name__, "log_score")
_SETTLING_SECONDS = 0.5
_SETTLING_POLLS = 50


class HistoryEntry(NamedTuple):
    """A logged score, and whether it is an hour's official score."""

    stored_score: StoredScore
    official: bool


class ScoreLog:
    """Reads the scores that are still in Redis."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def history(
        self,
        patient_keys: PatientKeys,
        since: int | None,
        until: int | None,
        kinds: Sequence[bool],
        limit: int,
    ) -> list[HistoryEntry]:
        """Return the newest `limit` scores, oldest first.

        `kinds` lists the `official` values wanted.
        """
        # A score is logged just after its caller is answered, and that caller may be asking.
        for _ in range(_SETTLING_POLLS):
            if (
                await self._client.one(
                    b"ZSCORE", patient_keys.partition.unscored, patient_keys.member
                )
                is None
            ):
                break
            await asyncio.sleep(_SETTLING_SECONDS / _SETTLING_POLLS)
        bounds = (b"+inf" if until is None else until, b"-inf" if since is None else since)
        replies = await self._client.run(
            [
                (
                    b"ZREVRANGEBYSCORE",
                    patient_keys.key_prefix + (keys.HOURLY if official else keys.SCORES),
                    *(*bounds, b"LIMIT", 0, limit),
                )
                for official in kinds
            ]
        )
        return in_order(
            HistoryEntry(codec.unpack_score(packed), official)
            for official, members in zip(kinds, replies, strict=True)
            for packed in members
        )[-limit:]


def in_order(entries: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    return sorted(
        entries, key=lambda entry: (entry.stored_score.result.at, entry.stored_score.revision)
    )


def log_command(patient_keys: PatientKeys, stored_score: StoredScore) -> Command:
    return (
        *(b"EVALSHA", _LOG_SCORE, b"4"),
        *(patient_keys.key_prefix + keys.STATE, patient_keys.key_prefix + keys.SCORES),
        *(patient_keys.partition.journal, patient_keys.partition.unscored),
        *(
            patient_keys.member,
            stored_score.revision,
            stored_score.result.at,
            codec.pack_score(stored_score),
        ),
    )
