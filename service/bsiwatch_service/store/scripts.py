"""The Lua scripts, each with the shared definitions put in after its first line."""

import hashlib
from importlib import resources

_FOLDER = resources.files(__package__).joinpath("lua")
SOURCES: dict[bytes, bytes] = {}
READ_ONLY: set[bytes] = set()


def load(module: str, name: str) -> bytes:
    """Register lua/NAME.lua from beside `module`, and return the digest that EVALSHA runs it by."""
    package = module.rpartition(".")[0]
    flags, _, body = (
        resources.files(package).joinpath("lua", f"{name}.lua").read_bytes().partition(b"\n")
    )
    source = b"\n".join([flags, _FOLDER.joinpath("shared.lua").read_bytes(), body])
    digest = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    SOURCES[digest] = source
    if b"no-writes" in flags:
        READ_ONLY.add(digest)
    return digest


def even_when_full(command: bytes, key: bytes, *arguments: bytes | int) -> tuple[bytes | int, ...]:
    """Wrap a small write, so that Redis takes it at its memory limit too."""
    return (b"EVALSHA", _EVEN_WHEN_FULL, 1, key, command, *arguments)


_EVEN_WHEN_FULL = load(__name__, "even_when_full")
