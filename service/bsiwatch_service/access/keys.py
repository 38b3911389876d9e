"""Keys, and the roles that routes ask for."""

import hmac
import os
import secrets
from pathlib import Path
from typing import Literal

from bsiwatch_service.errors import Unauthorized

Role = Literal["public", "ingest", "clinician", "monitor", "admin"]
ADMIN_KEY_FILE = "admin.key"


def stored_admin_key(data_dir: Path) -> str:
    """The key in the data folder, made on first use and readable by its owner alone."""
    path = data_dir / ADMIN_KEY_FILE
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(32)
            file.write(f"{key}\n")
    return key


class Access:
    """The admin key has every role."""

    def __init__(self, admin_key: str) -> None:
        self._admin_key = admin_key.encode()

    def check(self, role: Role, authorization: str | None) -> None:
        if role == "public":
            return
        scheme, _, key = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("send a key in the header Authorization: Bearer KEY")
        if not hmac.compare_digest(key.strip().encode("latin-1"), self._admin_key):
            raise Unauthorized("the key is not valid")
