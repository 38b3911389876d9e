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
    """The table `archived` has each version as it was sent, and `heard`, when it became known.

    `observations` shows it with `heard` as the time recorded, which is right for an observation
    with one version. Where there are several, the sender's own times still pick the winner.
    """

    kind = "archive"
    dated = True
    credit = "The site's own records, as the service received them."

    def __init__(self, folder: Path, reading: ReadOptions) -> None:
        super().__init__(reading._replace(lab_delay=0))  # the true delays are in the archive
        archive = Archive(folder)
        with archive.reading():
            # First, since the service may be adding files: all that came before it is then read.
            now = newest_instant(archive)
            facts = read_facts(archive)
            self._heard = facts.heard
            self._load(archive, facts.survivors)
        if not self.patients:
            raise SourceError(f"{folder} has no events yet")
        self.facts = [each for each, _ in self._heard if not isinstance(each, Culture)]
        self.facts += cultures_as_received(self._heard)
        self.finish()
        now = (self._last_hour + 1) * HOUR if now is None else now
        self._last_hour = max(self._last_hour, now // HOUR)
        self.microbiology = MicrobiologyFeed(self._heard, now)
        ((late,),) = self.database.rows(f"""
            WITH versions AS NOT MATERIALIZED (
                SELECT hash({_VERSION}) AS version,
                    heard > greatest(time, recorded) + {HOUR} AS late
                FROM archived)
            SELECT count(DISTINCT version) FROM (FROM versions WHERE late)
            ANTI JOIN (FROM versions WHERE NOT late) USING (version)
        """)
        if late:
            self.assumed[LATE] = late

    def events(self) -> Iterator[Event]:
        """As they were sent, less resends, under their patients' surviving identifiers."""
        rows = self._stream(f"""
            SELECT {replay_turn_sql("heard", "first")} AS turn, {_VERSION}
            FROM (
                SELECT {_VERSION}, min(heard) AS heard, min((arrival, position)) AS first
                FROM archived WHERE reason IS NULL GROUP BY ALL)
            ORDER BY turn, first, patient
        """)
        observed = (
            (turn, Observation(self.patients[who], time, name, value, STATUSES[status], *rest))
            for turn, who, time, code, value, status, *rest in rows
            for name in [self._names[code]]
        )
        both: Iterator[tuple[int, Event]] = heapq.merge(
            replay_turns(self._heard), observed, key=itemgetter(0)
        )
        return (event for _, event in both)

    def _load(self, archive: Archive, survivors: dict[Patient, Patient]) -> None:
        database = self.database
        folder = archive.folder
        files = ", ".join(
            literal(glob.escape(str(each.absolute()))) for each in archive.files("observations")
        )
        stored = f"read_parquet([{files}], hive_partitioning = false, union_by_name = true)"
        if not files:
            database.connection.register("none", archive.read("observations"))
            stored = "none"
        named = f"SELECT DISTINCT authority, patient FROM {stored} ORDER BY ALL"
        names = [Patient(*row) for row in database.run(named, folder).fetchall()]
        self.patients = sorted(
            {survivors.get(each, each) for each in names} | {e.patient for e, _ in self._heard}
        )
        places = {patient: place for place, patient in enumerate(self.patients)}
        database.put(
            "people",
            {"authority": "VARCHAR", "patient": "VARCHAR", "place": "INTEGER"},
            ((*each, places[survivors.get(each, each)]) for each in names),
        )
        database.put(
            "codes",
            {"variable": "VARCHAR", "code": "USMALLINT"},
            ((each.name, variable_code(each.name)) for each in self.reading.catalogue),
        )
        database.run(
            f"""
            CREATE TABLE archived AS
            SELECT place AS patient, arrival, position, epoch_us(time) AS time, code, id, sender,
                epoch_us(recorded_at) AS recorded,
                epoch_us(greatest(time, recorded_at, received_at)) AS heard,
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
            SELECT 'observations' AS file, rowid AS row, patient, time, heard AS recorded, code,
                millionths, status, false AS is_limit, reason,
                coalesce(sender, '') || '{_SEPARATOR}' || id AS id
            FROM archived
        """)

    def _contested(self, rows: Columns, places: NDArray[np.int64]) -> dict[int, list[Observation]]:
        self.database.connection.register("contested", {"row": rows["row"][places]})
        versions = self.database.rows("""
            SELECT patient, code, CASE WHEN id IS NULL THEN [time, millionths] END AS fixed,
                CASE WHEN id IS NOT NULL THEN coalesce(sender, '') END AS named_by, id,
                time, millionths, status, recorded, heard
            FROM archived JOIN contested ON archived.rowid = contested.row
            ORDER BY patient, code, fixed, named_by, id, arrival, position
        """)
        found: dict[int, list[Observation]] = {}
        for (who, code, _, sender, name), own in groupby(versions, itemgetter(slice(5))):
            first: dict[Observation, int] = {}
            for *_, time, value, status, recorded, heard in own:
                sent = (self._names[code], value, STATUSES[status], recorded, name, sender)
                first.setdefault(Observation(self.patients[who], time, *sent), heard)
            found.setdefault(who, []).extend(_as_heard(first))
        return found


def _as_heard(versions: dict[Observation, int]) -> Iterator[Observation]:
    """What was in force for one observation, as corrections made at the instants that it changed.

    `versions` is in order of arrival, with when each became known.
    """
    before = None
    for instant in sorted(set(versions.values())):
        after = in_force([each for each, heard in versions.items() if heard <= instant], instant)
        if after is not None and after is not before:
            yield after._replace(status="corrected", recorded_at=instant)
        elif after is None and before is not None:
            yield before._replace(status="retracted", recorded_at=instant)
        before = after
