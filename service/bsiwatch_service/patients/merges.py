"""The steps of a merge in Redis. Each is safe to repeat, so anyone can finish one that stopped."""

from typing import NamedTuple

import orjson

from bsiwatch.clinical.events import Demographics, Merge, Patient
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Link
from bsiwatch_service.store.codec import OwnEvent
from bsiwatch_service.store.keys import Place

_COPY_SCORES = scripts.load(__name__, "copy_scores")
_MERGE = scripts.load(__name__, "merge")
_SCORES_AT_ONCE = 1000
_KINDS = (False, True)


class Decision(NamedTuple):
    """`retired` is None where the two were one patient already."""

    retired: Place | None
    kept: Place


class Sealed(NamedTuple):
    """A retired patient's newest instant, and their stay events and cultures."""

    at: int
    facts: list[OwnEvent]


class Merges:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def decide(self, merge: Merge, as_json: object, since: int, received_at: int) -> Decision:
        retired, kept = await self._link.one(
            *(b"EVALSHA", _MERGE, 3, keys.MERGED, keys.MERGING, keys.COMMON.journal),
            *(Place(merge.patient).member, Place(merge.into).member),
            *(since, received_at, orjson.dumps(as_json)),
        )
        return Decision(retired and Place.of_member(retired), Place.of_member(kept))

    async def unfinished(self, received_before: int) -> list[tuple[Place, Place]]:
        members = await self._link.one(b"ZRANGEBYSCORE", keys.MERGING, b"-inf", received_before)
        kept = await self._link.run([(b"HGET", keys.MERGED, member) for member in members])
        return [
            (Place.of_member(member), Place.of_member(into))
            for member, into in zip(members, kept, strict=True)
            if into is not None
        ]

    async def seal(self, retired: Place, kept: Place) -> Sealed | None:
        """From now on their events go to `kept`. None if there is no data to move."""
        state = retired.stem + keys.STATE
        _, (at, stays) = await self._link.run(
            [(b"HSET", state, b"into", kept.member), (b"HMGET", state, b"at", b"stays")]
        )
        if at is None and stays is None:
            return None
        facts = await self._link.whole_hash(retired.stem + keys.FACTS)
        lines = (stays or b"").splitlines()
        lines += sorted(facts.keys() - set(lines), key=lambda row: (int(facts[row]), row))
        return Sealed(int(at or 0), [codec.unpack_fact(retired.patient, line) for line in lines])

    async def knows_age(self, place: Place) -> bool:
        lines = await self._link.one(b"HGET", place.stem + keys.STATE, b"stays") or b""
        facts = (codec.unpack_fact(place.patient, line) for line in lines.splitlines())
        return any(isinstance(each, Demographics) and each.birth_date for each in facts)

    async def copy_scores(self, retired: Place, kept: Place) -> None:
        for log, kind in ((keys.SCORES, b"message"), (keys.HOURLY, b"official")):
            start = 0
            while flat := await self._link.one(
                b"ZRANGE", retired.stem + log, start, start + _SCORES_AT_ONCE - 1, b"WITHSCORES"
            ):
                used = (kept.stem + keys.STATE, kept.stem + log)
                into = await self._link.one(b"EVALSHA", _COPY_SCORES, 2, *used, kind, *flat)
                if into is None:
                    start += _SCORES_AT_ONCE
                else:
                    kept = Place.of_member(into)

    async def copy_thinning(self, retired: Place, kept: Place) -> None:
        """What has left Redis of the one is now missing from the other."""
        bits = await self._link.run(
            [(b"GETBIT", retired.partition.thinned, retired.thinned_bit(each)) for each in _KINDS]
        )
        await self._link.run(
            [
                (b"SETBIT", kept.partition.thinned, kept.thinned_bit(official), 1)
                for official, bit in zip(_KINDS, bits, strict=True)
                if bit
            ]
        )

    async def finish(self, retired: Place, had_data: bool) -> None:
        """Leave nothing of the retired patient but where to find their survivor."""
        if had_data:
            state, *rest = retired.keys()
            fields = [each for each in await self._link.one(b"HKEYS", state) if each != b"into"]
            await self._link.run(
                [
                    (b"UNLINK", *rest),
                    *((b"ZREM", index, retired.member) for index in retired.partition.indexes),
                    (b"HDEL", state, b"revision", *fields),  # last, since it marks the rest done
                ]
            )
        await self._link.one(b"ZREM", keys.MERGING, retired.member)

    async def identifiers(self, patient: Patient) -> list[Patient]:
        """The patient's surviving identifier, and then each retired one."""
        points_at = await self._link.whole_hash(keys.MERGED)

        def survivor(member: bytes) -> bytes:
            while member in points_at:
                member = points_at[member]
            return member

        kept = survivor(Place(patient).member)
        members = [kept, *(member for member in points_at if survivor(member) == kept)]
        return [Place.of_member(member).patient for member in members]
