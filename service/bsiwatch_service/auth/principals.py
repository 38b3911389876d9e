"""Who is calling, and the roles that routes ask for."""

from typing import Literal, NamedTuple

Role = Literal["public", "ingest", "clinician", "monitor", "admin"]


class Principal(NamedTuple):
    """An authenticated caller.

    `key` is the digest of the key behind the call or session, if any.
    """

    name: str
    roles: frozenset[Role]
    key: str | None = None

    def has_role(self, role: Role) -> bool:
        """Return whether the caller has this role. An admin has every role."""
        return role in self.roles or "admin" in self.roles or role == "public"


ANONYMOUS = Principal("", frozenset())
