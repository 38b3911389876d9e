"""Named keys. Redis holds only their digests, and each worker a copy of those."""

import hashlib
import os
import re
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

from pydantic import BaseModel

from bsiwatch.clinical.times import format_time
from bsiwatch_service.auth.audit import audit_entry
from bsiwatch_service.auth.principals import Principal, Role
from bsiwatch_service.errors import Conflict, NotFound, Unprocessable
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.hashes import HashStore

ADMIN_KEY_FILE = "admin.key"
ADMIN = "admin"
MAX_KEYS = 1000
_PREFIX = "key:"


class ApiKey(BaseModel):
    """A named key as it is stored, with the digest of its secret."""

    name: str
    roles: list[Role]
    digest: str
    created_at: str
    created_by: str


def digest_of(secret: str) -> str:
    """Return a secret's SHA-256. A key is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def stored_admin_key(data_dir: Path) -> str:
    """Return the key in the data folder, made on first use and readable by its owner alone."""
    path = data_dir / ADMIN_KEY_FILE
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(32)
            file.write(f"{key}\n")
    return key


def list_keys(control: Mapping[str, bytes]) -> list[ApiKey]:
    named = sorted(name for name in control if name.startswith(_PREFIX))
    return [ApiKey.model_validate_json(control[name]) for name in named]


def principals_by_digest(control: Mapping[str, bytes], admin_key: str) -> dict[str, Principal]:
    """Return every key's principal by its digest, including that of the admin key."""
    principals = [
        Principal(api_key.name, frozenset(api_key.roles), api_key.digest)
        for api_key in list_keys(control)
    ]
    principals.append(Principal(ADMIN, frozenset(["admin"]), digest_of(admin_key)))
    return {principal.key or "": principal for principal in principals}


async def create_key(control: HashStore, name: str, roles: Collection[Role], by: str) -> str:
    """Create a named key and return its secret, which is stored nowhere."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or name == ADMIN:
        raise Unprocessable(
            f"a key's name is up to 64 letters, digits, dots, dashes and underscores, not {ADMIN}"
        )
    if len(list_keys(await control.all())) >= MAX_KEYS:
        raise Conflict(f"there are already {MAX_KEYS} keys: revoke one, or sign people in by OIDC")
    secret = f"bsw_{secrets.token_urlsafe(32)}"
    key = ApiKey(
        name=name,
        roles=sorted(set(roles)),
        digest=digest_of(secret),
        created_at=format_time(wall_time()),
        created_by=by,
    )
    journal_entry = audit_entry(by, "create_key", {"name": name, "roles": key.roles})
    if not await control.swap(_PREFIX + name, None, key.model_dump_json().encode(), journal_entry):
        raise Conflict(f"there is already a key named {name}: revoke it, or use another name")
    return secret


async def revoke_key(control: HashStore, name: str, by: str) -> None:
    (stored,) = await control.get(_PREFIX + name)
    journal_entry = audit_entry(by, "revoke_key", {"name": name})
    if stored is None or not await control.swap(_PREFIX + name, stored, None, journal_entry):
        raise NotFound(f"there is no key named {name!r}")
