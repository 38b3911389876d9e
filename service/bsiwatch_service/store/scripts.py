"""The Lua scripts, each with the shared definitions put in after its first line."""

import hashlib
from importlib import resources

_FOLDER = resources.files(__package__).joinpath("lua")
SOURCES: dict[bytes, bytes] = {}


def _load(name: str) -> bytes:
    flags, _, body = _FOLDER.joinpath(f"{name}.lua").read_bytes().partition(b"\n")
    source = b"\n".join([flags, _FOLDER.joinpath("shared.lua").read_bytes(), body])
    digest = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    SOURCES[digest] = source
    return digest


COMMIT = _load("commit")
READ_HOURS = _load("read_hours")
LOG_SCORE = _load("log_score")
CLOSE_HOURS = _load("close_hours")
LEASE = _load("lease")
