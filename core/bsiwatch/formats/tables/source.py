"""A source whose observations are in DuckDB, and whose few other events are in memory."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import CODES, variable_code
from bsiwatch.clinical.charts import CHANGE, Chart, Records, changes_of, chart_of
from bsiwatch.clinical.events import (
    Culture,
    Event,
    Observation,
    Patient,
    PatientEvent,
    known_at,
)
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch.clinical.versions import STATUSES, group_versions
from bsiwatch.formats.replay import in_replay_order, replay_turn_sql
from bsiwatch.formats.source import (
    ReadOptions,
    Rejected,
    Source,
    lab_delay_note,
    with_lab_delay,
)
from bsiwatch.formats.tables import observations
from bsiwatch.formats.tables.database import Database, literal

_ROW_BATCH_SIZE = 4_000_000
_NOT_RECORDED = -(2**62)
Columns = dict[str, NDArray[Any]]


class TableSource(Source):
    """The base of the sources that keep their observations in DuckDB.

    A subclass fills `observations`, `patients`, `facts` and `undated`, and calls `finish`.
    """

    def __init__(self, options: ReadOptions) -> None:
        super().__init__()
        self.options = options
        self.database = Database()
        self.database.run(observations.CREATE)
        self.patients: list[Patient] = []  # An observation's `patient` is an index into this.
        self.facts: list[PatientEvent] = []
        self.undated: list[Culture] = []
        self._rejected: list[Rejected] = []
        self._names = {
            variable_code(variable.name): variable.name for variable in options.catalogue
        }
        self._delays = np.zeros(CODES, np.int64)
        labs = [
            variable_code(variable.name) for variable in options.catalogue if variable.kind == "lab"
        ]
        self._delays[labs] = options.lab_delay

    def reject(self, file: str, row: int | None, reason: str) -> None:
        self._rejected.append(Rejected(file, row, reason))
        self.skipped[f"{file}: {reason}"] += 1

    def finish(self) -> None:
        newest = max(map(known_at, self.facts), default=0)
        for file, reason, code, limits, unrecorded, rows, latest in self.database.rows("""
            SELECT file, reason, code, count_if(is_limit), count_if(recorded IS NULL), count(*),
                max(greatest(time, recorded))
            FROM observations GROUP BY ALL ORDER BY ALL
        """):
            if reason is None:
                newest = max(newest, latest)
                self.assumed["values such as <0.5, taken at their limit"] += limits or 0
                if self._delays[code]:
                    self.assumed[lab_delay_note(self.options.lab_delay)] += unrecorded
            elif reason == observations.IGNORED_BY_SITE:
                self.ignored[f"{file}: {reason}"] += rows
            else:
                self.skipped[f"{file}: {reason}"] += rows
        self.assumed = +self.assumed
        self._last_hour = newest // HOUR

    def __len__(self) -> int:
        return len(self.patients)

    def hours(self, chart: Chart, stay: Stay) -> range:
        return stay.hours(self._last_hour)

    def rejections(self) -> Iterator[Rejected]:
        yield from self._rejected
        wanted = f"reason != {literal(observations.IGNORED_BY_SITE)}"
        sql = f"SELECT file, row, reason FROM observations WHERE {wanted} ORDER BY ALL"
        yield from (Rejected(*row) for row in self._stream(sql))

    def charts(self) -> Iterator[Chart]:
        facts: dict[Patient, list[PatientEvent]] = {patient: [] for patient in self.patients}
        undated: dict[Patient, list[Culture]] = {patient: [] for patient in self.patients}
        for fact in self.facts:
            facts[fact.patient].append(fact)
        for culture in self.undated:
            undated[culture.patient].append(culture)
        for first, stop in pairwise(self._batch_boundaries()):
            patients = self.patients[first:stop]
            for patient, changes in zip(patients, self._changes(first, stop), strict=True):
                chart = chart_of(patient, facts[patient])
                yield replace(chart, changes=changes, undated=tuple(undated[patient]))

    def events(self) -> Iterator[Event]:
        rows = self._stream(f"""
            SELECT {replay_turn_sql("greatest(time, recorded)", "row")} AS turn,
                patient, time, code, millionths, status, recorded, id
            FROM observations WHERE reason IS NULL ORDER BY turn, row, patient, code
        """)
        observed = (
            Observation(
                self.patients[patient], time, self._names[code], value, STATUSES[status], *rest
            )
            for _, patient, time, code, value, status, *rest in rows
        )
        return heapq.merge(in_replay_order(self.facts), observed, key=known_at)

    def _stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        with self.database.connection.cursor() as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(10_000):
                yield from rows

    def _batch_boundaries(self) -> list[int]:
        """The indexes at which to split the patients, so that each batch fits in memory."""
        sizes = self.database.run(
            "SELECT patient, count(*) AS n FROM observations WHERE reason IS NULL "
            "GROUP BY 1 ORDER BY 1"
        ).fetchnumpy()
        batch = np.cumsum(sizes["n"]) // _ROW_BATCH_SIZE
        return [0, *sizes["patient"][1:][np.diff(batch) > 0].tolist(), len(self.patients)]

    def _changes(self, first: int, stop: int) -> list[Records]:
        rows: Columns = self.database.run(f"""
            SELECT patient, time, coalesce(recorded, {_NOT_RECORDED}) AS recorded, code, millionths,
                status, coalesce(row, 0) AS row, id IS NOT NULL AS named,
                CASE WHEN id IS NULL THEN hash(hash(patient, code), time, millionths)
                    ELSE hash(hash(patient, code), id) END AS identity
            FROM observations WHERE reason IS NULL AND patient >= {first} AND patient < {stop}
        """).fetchnumpy()
        ordered = np.sort(rows["identity"])
        repeated = np.append(ordered[1:][ordered[1:] == ordered[:-1]], ordered[-1:])
        competing = repeated[np.searchsorted(repeated, rows["identity"])] == rows["identity"]

        # An observation with one version is one change. `changes_of` decides the others.
        single = np.flatnonzero(~competing & (rows["status"] != observations.RETRACTED))
        single = single[np.argsort(rows["patient"][single], kind="stable")]
        time, recorded, code = (rows[column][single] for column in ("time", "recorded", "code"))
        changes = np.empty(len(single), CHANGE)
        changes["known"] = np.where(
            recorded == _NOT_RECORDED, time + self._delays[code], np.maximum(time, recorded)
        )
        changes["hour"] = time // HOUR
        changes["code"] = code
        changes["count"] = 1
        changes["sum"] = rows["millionths"][single]
        parts = np.split(changes, np.searchsorted(rows["patient"][single], range(first + 1, stop)))
        for patient, versions in self._competing_versions(rows, np.flatnonzero(competing)).items():
            groups = [
                with_lab_delay(group, delay) if delay else group
                for group in group_versions(versions)
                for delay in [int(self._delays[variable_code(group[0].variable)])]
            ]
            parts[patient - first] = np.concatenate([parts[patient - first], changes_of(groups)])
        return parts[: stop - first]

    def _competing_versions(
        self, rows: Columns, indexes: NDArray[np.int64]
    ) -> dict[int, list[Observation]]:
        indexes = indexes[np.argsort(rows["row"][indexes], kind="stable")]
        by_patient: dict[int, list[Observation]] = {}
        columns = (column[indexes].tolist() for column in rows.values())
        for patient, time, recorded, code, value, status, _, has_id, identity in zip(
            *columns, strict=True
        ):
            rest = (
                None if recorded == _NOT_RECORDED else recorded,
                str(identity) if has_id else None,
            )
            version = Observation(
                self.patients[patient], time, self._names[code], value, STATUSES[status], *rest
            )
            by_patient.setdefault(patient, []).append(version)
        return by_patient
