"""Where things are in Redis. Changing any of this, or the codec, changes FORMAT_VERSION."""

from hashlib import blake2b

import orjson

from bsiwatch.clinical.events import Patient

FORMAT_VERSION = 1
PARTITIONS = 64
BLOCK_HOURS = 6

FORMAT = b"bsiwatch:format"
LEGENDS = b"bsiwatch:legends"
CLOCK = b"bsiwatch:clock"
JOB_LEASE = b"bsiwatch:lease:jobs"


class Partition:
    """A share of the patients. Its hash tag keeps all their keys on one Redis Cluster node."""

    def __init__(self, number: int) -> None:
        self.prefix = b"bsiwatch:{%d}:" % number
        self.journal = self.prefix + b"journal"  # stream: every event version and every score
        self.due = self.prefix + b"due"  # sorted set: patients by their next hour to close
        self.unscored = self.prefix + b"unscored"  # sorted set: committed, score not yet logged


ALL_PARTITIONS = tuple(Partition(number) for number in range(PARTITIONS))

# Each patient has these keys.
# hash: revision, at, floor, hour, due, stays, cultures, and each block of hours -> its packed cells
STATE = b":state"
VERSIONS = b":versions"  # hash: observation identity -> packed versions, in order of arrival
CHANGES = b":changes"  # sorted set: each revision's changes to the cells, by when they were known
FACTS = b":facts"  # hash: admission, discharge or culture -> the revision that brought it
SCORES = b":scores"  # sorted set: the score after each message, by its instant
HOURLY = b":hourly"  # sorted set: the official score of each hour, by its instant


class Place:
    """A patient's keys are `stem` and a suffix. They hold a digest, never the sender's text."""

    __slots__ = ("member", "partition", "patient", "stem")

    def __init__(self, patient: Patient) -> None:
        self.patient = patient
        self.member = orjson.dumps(tuple(patient))
        digest = blake2b(self.member, digest_size=16).digest()
        self.partition = ALL_PARTITIONS[digest[0] % PARTITIONS]
        self.stem = self.partition.prefix + digest.hex().encode()

    @classmethod
    def of_member(cls, member: bytes) -> "Place":
        return cls(Patient(*orjson.loads(member)))
