"""The index of patients who have messages to send, by when on the wall clock to send them."""

from bsiwatch_service.store import scripts
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.keys import ALL_PARTITIONS, PatientKeys

_CLAIM = scripts.load(__name__, "claim_outbox")


class Outbox:
    """Hands each patient's messages to one sender at a time."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client

    async def claim(self, now: int, until: int) -> list[PatientKeys]:
        """Return up to one patient a partition with messages due. They are ours `until` then."""
        # Looking first keeps an idle service from writing, and so from waiting for replicas.
        outboxes = [partition.outbox for partition in ALL_PARTITIONS]
        counts = await self._client.run([(b"ZCOUNT", key, b"-inf", now) for key in outboxes])
        due = [key for key, count in zip(outboxes, counts, strict=True) if count]
        members = await self._client.run([(b"EVALSHA", _CLAIM, 1, key, now, until) for key in due])
        return [PatientKeys.of_member(member) for member in members if member]

    async def postpone(self, patient_keys: PatientKeys, until: int) -> None:
        outbox = patient_keys.partition.outbox
        await self._client.one(
            *scripts.even_when_full(b"ZADD", outbox, b"XX", until, patient_keys.member)
        )
