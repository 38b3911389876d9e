"""Writing and reading patients' present state."""

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from bsiwatch.clinical.events import Culture, Observation, Patient, PatientEvent
from bsiwatch.clinical.flags import LOOKBACK_HOURS, FlagRule
from bsiwatch.clinical.identity import survivor_of
from bsiwatch.clinical.stays import Stay, open_stay
from bsiwatch.clinical.times import HOUR
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.store import codec, keys, scripts
from bsiwatch_service.store.client import Command, RedisClient
from bsiwatch_service.store.keys import PatientKeys

_COMMIT = scripts.load(__name__, "commit")
MAX_VERSIONS = 50
MAX_STAY_BYTES = 256 * 1024
# The commit script returns one of these letters for each event.
ACCEPTED, DUPLICATE, JOURNALLED_ONLY, TOO_MANY_VERSIONS, TOO_MANY_STAYS = b"adjvs"
# With "e" each event stands alone. With "w" they are atomic, so one over a limit is still
# journalled. With "m" they are moved from a retired patient, and so are journalled already.
CommitMode = Literal[b"e", b"w", b"m"]
_NUMBERS = struct.Struct("<6dc")
_MAX_REDIRECTS = 50_000
_READING_BLOCKS = math.ceil((LOOKBACK_HOURS - 1) / keys.BLOCK_HOURS) + 1


class PatientEvents(NamedTuple):
    """One patient's events from one request.

    `at` is the least instant to score them at, `since` what the clock said when they came, and
    `received_at` what the wall clock said.
    """

    patient: Patient
    events: Sequence[PatientEvent]
    at: int
    since: int
    received_at: int
    mode: CommitMode = b"e"


class PatientSnapshot(NamedTuple):
    """A patient at one revision. All that `cells` holds was known by `at`.

    The cells reach as far back as `scorer` looks, which was the bundle in service at the read.
    """

    patient_keys: PatientKeys
    revision: int
    at: int
    stays: list[Stay]
    cultures: tuple[Culture, ...]
    cells: bytes
    scorer: Scorer
    readings: bytes = b""


class PatientRepository:
    """Commits and reads patients' state. A retired patient is redirected to their survivor."""

    def __init__(self, client: RedisClient, retention: int) -> None:
        self._client = client
        self._retention = retention
        # These save a round trip. A merge is never undone, so only an erasure can outdate one.
        self.redirects: dict[Patient, Patient] = {}
        self._last_erasure: bytes | None = None

    def follow(self, control: Mapping[str, bytes]) -> None:
        if control.get(keys.ERASURES) != self._last_erasure:
            self._last_erasure = control.get(keys.ERASURES)
            self.redirects.clear()

    def known_survivor(self, patient: Patient) -> Patient:
        return survivor_of(patient, self.redirects)

    def redirect(self, retired: Patient, member: bytes) -> PatientKeys:
        if len(self.redirects) >= _MAX_REDIRECTS:
            self.redirects.clear()
        survivor = PatientKeys.of_member(member)
        self.redirects[retired] = survivor.patient
        return survivor

    async def open_stays(
        self, patients: Sequence[PatientKeys], now: int
    ) -> list[tuple[PatientKeys, Stay]]:
        """Return those of these patients who are in an ICU. This is much quicker than `read`."""
        replies = await self._client.run(
            [
                (b"HMGET", patient_keys.key_prefix + keys.STATE, b"at", b"stays")
                for patient_keys in patients
            ]
        )
        return [
            (patient_keys, stay)
            for patient_keys, (at, lines) in zip(patients, replies, strict=True)
            if lines
            and (
                stay := open_stay(
                    codec.unpack_stays(patient_keys.patient, lines), max(now, int(at or 0))
                )
            )
        ]

    async def cultures(self, patient_keys: PatientKeys) -> list[Culture]:
        """Return the newest culture versions, up to 128 kB of them, in order of arrival."""
        lines = (
            await self._client.one(b"HGET", patient_keys.key_prefix + keys.STATE, b"cultures")
            or b""
        )
        return [codec.unpack_fact(patient_keys.patient, line) for line in lines.splitlines()]

    async def versions(self, patient_keys: PatientKeys) -> list[list[Observation]]:
        """Return the versions of each observation within its retention, in order of arrival."""
        held = await self._client.whole_hash(patient_keys.key_prefix + keys.VERSIONS)
        return [codec.unpack_versions(patient_keys.patient, *item) for item in held.items()]

    async def unscored(self, received_before: int) -> list[PatientKeys]:
        """Return some of the patients whose last commit has no logged score."""
        replies = await self._client.run(
            [
                (b"ZRANGEBYSCORE", partition.unscored, b"-inf", received_before, b"LIMIT", 0, 16)
                for partition in keys.ALL_PARTITIONS
            ]
        )
        return [PatientKeys.of_member(member) for members in replies for member in members]

    async def commit(
        self, messages: Sequence[PatientEvents], alongside: Sequence[Command], scorer: Scorer
    ) -> list[tuple[PatientSnapshot, bytes]]:
        """Apply each message atomically. Return the state after it, and a letter for each event.

        `alongside` shares the round trip, and so the fsync.
        """
        commands = list(alongside)
        patients = [keys.keys_of(message.patient) for message in messages]
        limits = _packed_limits(scorer.flag_rule)
        for patient_keys, message in zip(patients, messages, strict=True):
            # Read outside the script, since Lua would hash and copy every byte. Another commit may
            # come between the two, which only makes the snapshot newer.
            commands += (
                self._script(patient_keys, message, limits),
                _state(patient_keys, message.at, scorer),
            )
        replies = iter((await self._client.run(commands))[len(alongside) :])
        committed: list[Any] = []
        redirected: dict[int, PatientEvents] = {}
        for patient_keys, message in zip(patients, messages, strict=True):
            revision, letters = next(replies)
            state = next(replies)
            if revision is None:
                survivor = self.redirect(patient_keys.patient, letters).patient
                redirected[len(committed)] = message._replace(patient=survivor)
                committed.append(None)
                continue
            snapshot = _snapshot(patient_keys, message.at, state, scorer)
            # A script that had to be sent again ran after its read.
            if snapshot is None or snapshot.revision < int(revision):
                again = await self.read([patient_keys], message.at, scorer)
                snapshot = (
                    again[0]
                    if again
                    else PatientSnapshot(patient_keys, 0, message.at, [], (), b"", scorer)
                )
            committed.append((snapshot, letters))
        if redirected:
            done = await self.commit(list(redirected.values()), (), scorer)
            for position, result in zip(redirected, done, strict=True):
                committed[position] = result
        return committed

    async def read(
        self, patients: Sequence[PatientKeys], now: int, scorer: Scorer
    ) -> list[PatientSnapshot]:
        """Return the patients among these that are known."""
        replies = await self._client.run(
            [_state(patient_keys, now, scorer) for patient_keys in patients]
        )
        snapshots = []
        for patient_keys, state in zip(patients, replies, strict=True):
            revision, newest, into = state[:3]
            if into is not None:
                snapshots += await self.read(
                    [self.redirect(patient_keys.patient, into)], now, scorer
                )
            elif revision is not None:
                snapshot = _snapshot(patient_keys, now, state, scorer)
                snapshots += (
                    [snapshot] if snapshot else await self.read([patient_keys], int(newest), scorer)
                )
        return snapshots

    def _script(self, patient_keys: PatientKeys, message: PatientEvents, limits: bytes) -> Command:
        key_prefix = patient_keys.key_prefix
        partition = patient_keys.partition
        numbers = _NUMBERS.pack(
            message.at,
            message.since - self._retention,
            message.since,
            message.received_at,
            MAX_VERSIONS,
            MAX_STAY_BYTES,
            message.mode,
        )
        return (
            b"EVALSHA",
            _COMMIT,
            b"8",
            key_prefix + keys.STATE,
            key_prefix + keys.VERSIONS,
            key_prefix + keys.CHANGES,
            key_prefix + keys.FACTS,
            partition.journal,
            partition.due,
            partition.unscored,
            partition.moved,
            patient_keys.member,
            numbers + limits,
            b"".join(map(codec.pack_event, message.events)),
        )


@lru_cache(maxsize=1)
def _packed_limits(rule: FlagRule) -> bytes:
    return b"".join(struct.pack("<Hdd", code, *limits) for code, limits in rule.limits.items())


def _state(patient_keys: PatientKeys, at: int, scorer: Scorer) -> Command:
    return (
        b"HMGET",
        patient_keys.key_prefix + keys.STATE,
        *_fields(at // HOUR, scorer.lookback_hours),
    )


@lru_cache(maxsize=8)
def _fields(hour: int, lookback_hours: int) -> tuple[bytes, ...]:
    blocks = range((hour - lookback_hours + 1) // keys.BLOCK_HOURS, hour // keys.BLOCK_HOURS + 1)
    readings = (b"%d!" % block for block in range(blocks.stop - _READING_BLOCKS, blocks.stop))
    cells = (b"%d" % block for block in blocks)
    return (b"revision", b"at", b"into", b"stays", b"cultures", *readings, *cells)


def _snapshot(
    patient_keys: PatientKeys, at: int, state: list[Any], scorer: Scorer
) -> PatientSnapshot | None:
    """Unpack a patient's state, or return None if their time is in a later hour than was read."""
    revision, newest, _, stays, cultures, *blocks = state
    if revision is None:  # All their events were only journalled.
        return PatientSnapshot(patient_keys, 0, at, [], (), b"", scorer)
    if (newest := int(newest)) // HOUR > at // HOUR:
        return None
    stays = codec.unpack_stays(patient_keys.patient, stays or b"")
    cultures = codec.unpack_growth(patient_keys.patient, cultures) if cultures else ()
    readings = b"".join(filter(None, blocks[:_READING_BLOCKS]))
    cells = b"".join(filter(None, blocks[_READING_BLOCKS:]))
    return PatientSnapshot(
        patient_keys, int(revision), max(at, newest), stays, cultures, cells, scorer, readings
    )
