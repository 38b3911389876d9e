"""The archive's tables. Changing one, other than by adding a column, changes FORMAT_VERSION.

`arrival`, and then `position` within one message, order one identifier's rows. Rows keep the
identifier that they were stored under, and the merges among the facts say who is who.
`received_at` is what the service's clock said: nothing was known to it before then.
"""

from typing import Literal

import pyarrow as pa

FORMAT_VERSION = 1
Table = Literal["observations", "facts", "scores", "hours", "records"]

INSTANT = pa.timestamp("us", "UTC")
_ROW = [("arrival", pa.int64()), ("authority", pa.string()), ("patient", pa.string())]
_EVENT = [
    *_ROW,
    ("position", pa.int32()),
    ("received_at", INSTANT),
    ("time", INSTANT),
    ("sender", pa.string()),
]
# Each list has an entry for each of the model's variables, then age and sex.
_SCORE = [
    *_ROW,
    ("stay", pa.string()),
    ("at", INSTANT),
    ("icu_hour", pa.int32()),
    ("status", pa.string()),
    ("verdict", pa.int8()),
    ("risk", pa.float64()),
    ("model", pa.string()),
    ("mode", pa.string()),
    ("revision", pa.int64()),
    ("attributions", pa.list_(pa.float32())),
    ("data_age_hours", pa.list_(pa.uint8())),
    ("flags", pa.string()),  # This is a JSON list, or null where there are none.
]

SCHEMAS: dict[Table, pa.Schema] = {
    # This has every version of every observation, in catalogue units.
    "observations": pa.schema(
        [
            *_EVENT,
            ("variable", pa.string()),
            ("value", pa.float64()),
            ("status", pa.string()),
            ("recorded_at", INSTANT),
            ("id", pa.string()),
        ]
    ),
    # This has every other event. `event` is its JSON, as `POST /v1/events` takes it.
    "facts": pa.schema([*_EVENT, ("type", pa.string()), ("event", pa.string())]),
    # This has the score after each message.
    "scores": pa.schema(_SCORE),
    # This has the official score of each hour, by the champion and by each challenger.
    "hours": pa.schema(
        [
            *_SCORE,
            ("champion", pa.bool_()),
            ("location", pa.string()),
            ("latest_values", pa.list_(pa.float32())),
        ]
    ),
    # This has alerts and the audit trail. `body` is JSON, and `patient` may be null.
    "records": pa.schema([*_ROW, ("at", INSTANT), ("kind", pa.string()), ("body", pa.string())]),
}
