"""Log lines, as text for a person or as JSON for a collector. None holds patient data."""

import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

from bsiwatch_service.errors import log
from bsiwatch_service.settings import Settings

request_id: ContextVar[bytes] = ContextVar("request_id", default=b"")


class _Formatter(logging.Formatter):
    """Formats a record as text or JSON.

    A library's exception is named but never quoted, since its text may hold patient data.
    """

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        details = dict(getattr(record, "details", {}))
        if identifier := request_id.get():
            details["request_id"] = identifier.decode()
        if record.exc_info and record.exc_info[0]:
            details["error"] = record.exc_info[0].__name__
        level = record.levelname.lower()
        message = record.getMessage().strip()
        if self._as_json:
            fields = {"time": time, "level": level, "process": record.process, "message": message}
            return orjson.dumps(fields | details).decode()
        return " ".join([time, level, message, *(f"{k}={v!r}" for k, v in details.items())])


def set_up_logging(settings: Settings) -> None:
    chosen = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(chosen == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)
