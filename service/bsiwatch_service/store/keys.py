"""Where things are in Redis. Changing any of this, or the codec, changes FORMAT_VERSION."""

from functools import lru_cache
from hashlib import blake2b

import orjson

from bsiwatch.clinical.events import Patient

FORMAT_VERSION = 1
PARTITIONS = 64
BLOCK_HOURS = 6

FORMAT = b"bsiwatch:format"
MODEL_METADATA = b"bsiwatch:legends"
CLOCK = b"bsiwatch:clock"
LEASE = b"bsiwatch:lease:"  # and its name -> holder and fencing token
BUNDLE = b"bsiwatch:bundle:"  # and its model: hash of its files
SESSION = b"bsiwatch:session:"  # and its digest
NONCE = b"bsiwatch:nonce:"  # and the digest of an EHR token's jti
REASSIGNED = b"bsiwatch:reassigned:"  # and the digest of a reassignment that was applied
ANSWER = b"bsiwatch:answer:"  # and the name of its request to the archiver


class Partition:
    """A share of the patients. Its hash tag keeps all their keys on one Redis Cluster node."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.prefix = b"bsiwatch:{%d}:" % number
        self.journal = self.prefix + b"journal"  # a stream of all that is still to be archived
        self.thinned = self.prefix + b"thinned"  # a bitmap: see `PatientKeys.thinned_bit`
        # The rest are sorted sets of patients. Each comment says what they are sorted by.
        self.due = self.prefix + b"due"  # their next hour to close
        self.unscored = self.prefix + b"unscored"  # when a commit came that has no score yet
        self.closed = self.prefix + b"closed"  # a closed hour that the alert rule has yet to see
        self.moved = self.prefix + b"moved"  # when their stays last changed
        self.alerted = self.prefix + b"alerted"  # their newest alert
        self.standing = self.prefix + b"standing"  # when their alert or hold is next looked at
        self.outbox = self.prefix + b"outbox"  # when, on the wall clock, to send their messages
        self.alert_indexes = (self.alerted, self.standing, self.outbox)
        self.indexes = (self.due, self.unscored, self.closed, self.moved, *self.alert_indexes)


ALL_PARTITIONS = tuple(Partition(number) for number in range(PARTITIONS))

# What concerns no one patient is with the first partition, so that it is journalled as it changes.
COMMON = ALL_PARTITIONS[0]
CONTROL = COMMON.prefix + b"control"  # hash: what every worker follows, with each key and these
REGISTRY = "lineup"
FAULTS = "faults"
SITE_MAP = "site_map"
ERASURES = "erasures"
ARCHIVE = "archive"
JOURNAL = "journal"
SITE_MAPS = COMMON.prefix + b"site_maps"  # hash: a loaded site map's digest -> its text
MONITORING = COMMON.prefix + b"monitoring"  # hash: the archiver's reports, and the baseline
ARCHIVER_REQUESTS = COMMON.prefix + b"errands"  # hash: what workers have asked of the archiver
MERGED = COMMON.prefix + b"merged"  # hash: retired patient -> the one that took their place
MERGING = COMMON.prefix + b"merging"  # sorted set: retired patients whose data is still to move
UNFINISHED = COMMON.prefix + b"unfinished"  # hash: transactions that are not yet wholly applied

# Each patient has these keys.
# hash: revision, at, floor, hour, due, stays, cultures, and each block of hours -> its
# packed cells. A block's number and "!" -> its critical readings.
# A retired patient has only `into`.
STATE = b":state"
VERSIONS = b":versions"  # hash: observation identity -> packed versions, in order of arrival
CHANGES = b":changes"  # sorted set: each revision's changes to the cells, by when they were known
FACTS = b":facts"  # hash: stay event or culture -> the revision that brought it
SCORES = b":scores"  # sorted set: the score after each message, by its instant
HOURLY = b":hourly"  # sorted set: the official score of each hour, by its instant
ALERTS = b":alerts"
OWN = (STATE, VERSIONS, CHANGES, FACTS, SCORES, HOURLY, ALERTS)


class PatientKeys:
    """Where one patient is in Redis. Their keys hold a digest, and never the sender's text."""

    __slots__ = ("key_prefix", "member", "partition", "patient")

    def __init__(self, patient: Patient) -> None:
        self.patient = patient
        self.member = orjson.dumps(tuple(patient))
        digest = blake2b(self.member, digest_size=16).digest()
        self.partition = ALL_PARTITIONS[digest[0] % PARTITIONS]
        self.key_prefix = self.partition.prefix + digest.hex().encode()

    def keys(self) -> list[bytes]:
        return [self.key_prefix + suffix for suffix in OWN]

    def thinned_bit(self, official: bool) -> int:
        """Return the index of the bit that is set once scores of this kind have left Redis.

        Patients share a fixed number of bits.
        """
        return int(self.key_prefix[-4:], 16) // 4 * 2 + official

    @classmethod
    def of_member(cls, member: bytes) -> "PatientKeys":
        return cls(Patient(*orjson.loads(member)))


keys_of = lru_cache(maxsize=16_384)(PatientKeys)
