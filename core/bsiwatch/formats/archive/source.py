"""The archive as a SOURCE: nothing in it is known before the service received it."""

import glob
import heapq
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import variable_code
from bsiwatch.clinical.events import Culture, Event, Observation, Patient
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.versions import STATUSES, in_force
from bsiwatch.errors import SourceError
from bsiwatch.formats.archive.facts import (
    cultures_as_received,
    newest_instant,
    read_facts,
)
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.microbiology import MicrobiologyFeed
from bsiwatch.formats.replay import replay_turn_sql, replay_turns
from bsiwatch.formats.source import ReadOptions
from bsiwatch.formats.tables.database import literal
from bsiwatch.formats.tables.source import Columns, TableSource

LATE = "observations received over an hour late, taken as known only from then"
_SEPARATOR = "\x1f"
# A resend has all of these in common with the version that it repeats.
_VERSION = "patient, time, code, millionths, status, recorded, id, sender"


class ArchiveSource(TableSource):
    """The service's archive as a source, in which nothing is known before it was received.

    The table `archived` has each version as it was sent, with the instant when it became `known`.
    `observations` shows it with `known` as the time recorded, which is right for an observation
    with one version. Where there are several, the sender's own times still pick the winner.
    """

    kind = "archive"
    dated = True
    credit = "The site's own records, as the service received them."

    def __init__(self, folder: Path, reading: ReadOptions) -> None:
        super().__init__(reading._replace(lab_delay=0))  # The archive has the true delays.
        archive = Archive(folder)
        with archive.reading():
            # The service may be adding files. Reading `now` first ensures nothing older is missed.
            now = newest_instant(archive)
            facts = read_facts(archive)
            self._received = facts.received
            self._load(archive, facts.survivors)
        if not self.patients:
            raise SourceError(f"{folder} has no events yet")
        self.facts = [event for event, _ in self._received if not isinstance(event, Culture)]
        self.facts += cultures_as_received(self._received)
        self.finish()
        now = (self._last_hour + 1) * HOUR if now is None else now
        self._last_hour = max(self._last_hour, now // HOUR)
        self.microbiology = MicrobiologyFeed(self._received, now)
        ((late,),) = self.database.rows(f"""
            WITH versions AS NOT MATERIALIZED (
                SELECT hash({_VERSION}) AS version,
                    known > greatest(time, recorded) + {HOUR} AS late
                FROM archived)
            SELECT count(DISTINCT version) FROM (FROM versions WHERE late)
            ANTI JOIN (FROM versions WHERE NOT late) USING (version)
        """)
        if late:
            self.assumed[LATE] = late

    def events(self) -> Iterator[Event]:
        """The events as they were sent, without resends, under surviving identifiers."""
        rows = self._stream(f"""
            SELECT {replay_turn_sql("known", "first")} AS turn, {_VERSION}
            FROM (
                SELECT {_VERSION}, min(known) AS known, min((arrival, position)) AS first
                FROM archived WHERE reason IS NULL GROUP BY ALL)
            ORDER BY turn, first, patient
        """)
        observed = (
            (turn, Observation(self.patients[patient], time, name, value, STATUSES[status], *rest))
            for turn, patient, time, code, value, status, *rest in rows
            for name in [self._names[code]]
        )
        merged: Iterator[tuple[int, Event]] = heapq.merge(
            replay_turns(self._received), observed, key=itemgetter(0)
        )
        return (event for _, event in merged)

    def _load(self, archive: Archive, survivors: dict[Patient, Patient]) -> None:
        database = self.database
        folder = archive.folder
        files = ", ".join(
            literal(glob.escape(str(path.absolute()))) for path in archive.files("observations")
        )
        stored = f"read_parquet([{files}], hive_partitioning = false, union_by_name = true)"
        if not files:
            database.connection.register("none", archive.read("observations"))
            stored = "none"
        names_sql = f"SELECT DISTINCT authority, patient FROM {stored} ORDER BY ALL"
        names = [Patient(*row) for row in database.run(names_sql, folder).fetchall()]
        self.patients = sorted(
            {survivors.get(name, name) for name in names}
            | {event.patient for event, _ in self._received}
        )
        indexes = {patient: index for index, patient in enumerate(self.patients)}
        database.put(
            "people",
            {"authority": "VARCHAR", "patient": "VARCHAR", "patient_index": "INTEGER"},
            ((*name, indexes[survivors.get(name, name)]) for name in names),
        )
        database.put(
            "codes",
            {"variable": "VARCHAR", "code": "USMALLINT"},
            ((variable.name, variable_code(variable.name)) for variable in self.options.catalogue),
        )
        database.run(
            f"""
            CREATE TABLE archived AS
            SELECT patient_index AS patient, arrival, position, epoch_us(time) AS time, code, id,
                sender, epoch_us(recorded_at) AS recorded,
                epoch_us(greatest(time, recorded_at, received_at)) AS known,
                round_even(coalesce(value, 0) * 1000000, 0)::BIGINT AS millionths,
                (list_position({list(STATUSES)}, status) - 1)::TINYINT AS status,
                CASE WHEN code IS NULL THEN 'unknown variable ' || left(variable, 40)
                    || ': give the service''s --site-map' END AS reason
            FROM {stored} JOIN people USING (authority, patient) LEFT JOIN codes USING (variable)
            """,
            folder,
        )
        database.run(f"""
            DROP TABLE observations;
            CREATE VIEW observations AS
            SELECT 'observations' AS file, rowid AS row, patient, time, known AS recorded, code,
                millionths, status, false AS is_limit, reason,
                coalesce(sender, '') || '{_SEPARATOR}' || id AS id
            FROM archived
        """)

    def _competing_versions(
        self, rows: Columns, indexes: NDArray[np.int64]
    ) -> dict[int, list[Observation]]:
        self.database.connection.register("competing", {"row": rows["row"][indexes]})
        versions = self.database.rows("""
            SELECT patient, code, CASE WHEN id IS NULL THEN [time, millionths] END AS fixed,
                CASE WHEN id IS NOT NULL THEN coalesce(sender, '') END AS named_by, id,
                time, millionths, status, recorded, known
            FROM archived JOIN competing ON archived.rowid = competing.row
            ORDER BY patient, code, fixed, named_by, id, arrival, position
        """)
        by_patient: dict[int, list[Observation]] = {}
        for (patient, code, _, sender, name), group in groupby(versions, itemgetter(slice(5))):
            first: dict[Observation, int] = {}
            for *_, time, value, status, recorded, known in group:
                sent = (self._names[code], value, STATUSES[status], recorded, name, sender)
                first.setdefault(Observation(self.patients[patient], time, *sent), known)
            by_patient.setdefault(patient, []).extend(_as_corrections(first))
        return by_patient


def _as_corrections(versions: dict[Observation, int]) -> Iterator[Observation]:
    """What was in force for one observation, as corrections made at the instants that it changed.

    `versions` is in order of arrival, with when each became known.
    """
    before = None
    for instant in sorted(set(versions.values())):
        after = in_force(
            [version for version, known in versions.items() if known <= instant], instant
        )
        if after is not None and after is not before:
            yield after._replace(status="corrected", recorded_at=instant)
        elif after is None and before is not None:
            yield before._replace(status="retracted", recorded_at=instant)
        before = after
