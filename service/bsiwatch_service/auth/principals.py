"""Who is calling, and the roles that routes ask for."""

from typing import Literal, NamedTuple

Role = Literal["public", "ingest", "clinician", "monitor", "admin"]


class Principal(NamedTuple):
    """`key` is the digest of the key behind a call or a session, if one is."""

    name: str
    roles: frozenset[Role]
    key: str | None = None

    def has_role(self, role: Role) -> bool:
        """An admin has every role."""
        return role in self.roles or "admin" in self.roles or role == "public"


ANONYMOUS = Principal("", frozenset())
