"""The steps of a merge in Redis. Each is safe to repeat, so anyone can finish one that stopped."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import orjson

from bsiwatch.clinical.events import Merge, Patient, PatientEvent, Reassignment
from bsiwatch.clinical.identity import survivor_of
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import TtlStore
from bsiwatch_service.store.keys import PatientKeys

_COPY_SCORES = scripts.load(__name__, "copy_scores")
_MERGE = scripts.load(__name__, "merge")
_SCORE_BATCH_SIZE = 1000
_KINDS = (False, True)
# For this long, a resend of a reassignment moves nothing of the number's next holder.
_RESEND_SECONDS = 366 * 86_400


class MergeDecision(NamedTuple):
    """Which patient a merge retires and which survives.

    `retired` is None if they were already one.
    """

    retired: PatientKeys | None
    survivor: PatientKeys


class SealedPatient(NamedTuple):
    """A retired patient's newest instant, and their stay events and cultures."""

    at: int
    facts: list[PatientEvent]


class MergeStore:
    """The Redis commands that record merges and move a retired patient's data."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._reassigned = TtlStore(client, keys.REASSIGNED)

    async def decide(
        self, merge: Merge, as_json: object, since: int, received_at: int
    ) -> MergeDecision:
        retired, survivor = await self._client.one(
            *(b"EVALSHA", _MERGE, 3, keys.MERGED, keys.MERGING, keys.COMMON.journal),
            *(PatientKeys(merge.patient).member, PatientKeys(merge.into).member),
            *(since, received_at, orjson.dumps(as_json)),
        )
        return MergeDecision(
            retired and PatientKeys.of_member(retired), PatientKeys.of_member(survivor)
        )

    async def unfinished(self, received_before: int) -> list[tuple[PatientKeys, PatientKeys]]:
        members = await self._client.one(b"ZRANGEBYSCORE", keys.MERGING, b"-inf", received_before)
        survivors = await self._client.run([(b"HGET", keys.MERGED, member) for member in members])
        return [
            (PatientKeys.of_member(member), PatientKeys.of_member(into))
            for member, into in zip(members, survivors, strict=True)
            if into is not None
        ]

    async def seal(self, retired: PatientKeys, survivor: PatientKeys) -> SealedPatient | None:
        """Redirect a retired patient's events to `survivor`, and return any data to move."""
        state = retired.key_prefix + keys.STATE
        _, (at, stays) = await self._client.run(
            [(b"HSET", state, b"into", survivor.member), (b"HMGET", state, b"at", b"stays")]
        )
        if at is None and stays is None:
            return None
        return SealedPatient(int(at or 0), await self.facts(retired))

    async def facts(self, patient_keys: PatientKeys) -> list[PatientEvent]:
        """Return a patient's stay events and then their cultures, each in order of arrival."""
        stays = await self._client.one(b"HGET", patient_keys.key_prefix + keys.STATE, b"stays")
        facts = await self._client.whole_hash(patient_keys.key_prefix + keys.FACTS)
        lines = (stays or b"").splitlines()
        lines += sorted(facts.keys() - set(lines), key=lambda row: (int(facts[row]), row))
        return [codec.unpack_fact(patient_keys.patient, line) for line in lines]

    async def is_applied(self, change: Reassignment) -> bool:
        return await self._reassigned.get(_digest(change)) is not None

    async def mark_applied(self, change: Reassignment) -> None:
        await self._reassigned.put(_digest(change), b"", _RESEND_SECONDS)

    async def copy_scores(self, retired: PatientKeys, survivor: PatientKeys) -> None:
        for log, kind in ((keys.SCORES, b"message"), (keys.HOURLY, b"official")):
            start = 0
            while flat := await self._client.one(
                b"ZRANGE",
                retired.key_prefix + log,
                start,
                start + _SCORE_BATCH_SIZE - 1,
                b"WITHSCORES",
            ):
                used = (survivor.key_prefix + keys.STATE, survivor.key_prefix + log)
                into = await self._client.one(b"EVALSHA", _COPY_SCORES, 2, *used, kind, *flat)
                if into is None:
                    start += _SCORE_BATCH_SIZE
                else:
                    survivor = PatientKeys.of_member(into)

    async def copy_thinning(self, retired: PatientKeys, survivor: PatientKeys) -> None:
        """Note that the survivor's scores are incomplete in Redis if the retired patient's were."""
        bits = await self._client.run(
            [
                (b"GETBIT", retired.partition.thinned, retired.thinned_bit(official))
                for official in _KINDS
            ]
        )
        await self._client.run(
            [
                (b"SETBIT", survivor.partition.thinned, survivor.thinned_bit(official), 1)
                for official, bit in zip(_KINDS, bits, strict=True)
                if bit
            ]
        )

    async def finish(self, retired: PatientKeys, had_data: bool) -> None:
        """Leave nothing of the retired patient but where to find their survivor."""
        if had_data:
            state, *rest = retired.keys()
            fields = [
                field for field in await self._client.one(b"HKEYS", state) if field != b"into"
            ]
            await self._client.run(
                [
                    (b"UNLINK", *rest),
                    *((b"ZREM", index, retired.member) for index in retired.partition.indexes),
                    # This comes last, since it marks the rest as done.
                    (b"HDEL", state, b"revision", *fields),
                ]
            )
        await self._client.one(b"ZREM", keys.MERGING, retired.member)

    async def identifiers(self, patient: Patient) -> list[Patient]:
        """Return the patient's surviving identifier, and then each retired one."""
        merged_into = await self._client.whole_hash(keys.MERGED)
        survivor = survivor_of(PatientKeys(patient).member, merged_into)
        retired = [member for member in merged_into if survivor_of(member, merged_into) == survivor]
        return [PatientKeys.of_member(member).patient for member in (survivor, *retired)]

    async def survivors(self, patients: Iterable[Patient]) -> dict[Patient, Patient]:
        """Return the survivor of each of these patients who is retired."""
        survivors: dict[Patient, Patient] = {}
        pending = {patient: PatientKeys(patient).member for patient in patients}
        while pending:
            commands = [(b"HGET", keys.MERGED, member) for member in pending.values()]
            replies = await self._client.run(commands)
            pending = {
                patient: into for patient, into in zip(pending, replies, strict=True) if into
            }
            survivors |= {
                patient: PatientKeys.of_member(into).patient for patient, into in pending.items()
            }
        return survivors


def _digest(change: Reassignment) -> bytes:
    return blake2b(orjson.dumps(change, default=tuple), digest_size=16).hexdigest().encode()
