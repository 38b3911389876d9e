"""Signing people in at the hospital's OpenID Connect provider: the code flow, with PKCE."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

from bsiwatch_service.auth.principals import Principal, Role
from bsiwatch_service.errors import Unauthorized, Unavailable, log
from bsiwatch_service.settings import Settings

CALLBACK = "/sign-in/oidc/callback"


class LoginAttempt(NamedTuple):
    """What one browser must keep from leaving for the provider until it comes back."""

    state: str
    nonce: str
    verifier: str


class OidcProvider:
    """The client of the hospital's OpenID Connect provider."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        secret = settings.oidc_client_secret
        self._redirect_uri = (settings.public_url or settings.address).rstrip("/") + CALLBACK
        issuer = (settings.oidc_issuer or "").rstrip("/")
        self._app = StarletteOAuth2App(
            StarletteIntegration("oidc"),
            client_id=settings.oidc_client_id,
            client_secret=secret and secret.get_secret_value(),
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={"code_challenge_method": "S256", "timeout": 10},
        )

    async def begin(self) -> tuple[str, LoginAttempt]:
        """Return the URL to send the browser to, and what it must keep until it comes back."""
        with _explained():
            offered = (await self._app.load_server_metadata()).get("scopes_supported", ())
            scopes = ["openid", "profile", "email", *(["groups"] if "groups" in offered else [])]
            redirect = await self._app.create_authorization_url(
                self._redirect_uri, scope=" ".join(scopes)
            )
        return redirect["url"], LoginAttempt(
            redirect["state"], redirect["nonce"], redirect["code_verifier"]
        )

    async def finish(self, attempt: LoginAttempt, code: str) -> tuple[Principal, str]:
        """Exchange the code for the person, who may have no role, and their OIDC subject."""
        audience: Any = {"aud": {"essential": True, "value": self._settings.oidc_client_id}}
        with _explained():
            token = await self._app.fetch_access_token(
                self._redirect_uri, code=code, code_verifier=attempt.verifier
            )
            claims = await self._app.parse_id_token(token, attempt.nonce, audience)
            if claims is None:
                raise Unauthorized("the sign-in service sent no ID token")
            # Some providers give groups only at their UserInfo endpoint.
            if self._groups(claims) is None and "userinfo_endpoint" in self._app.server_metadata:
                token["userinfo"] = claims  # Authlib then checks that both are of one person.
                claims.update(await self._app.userinfo(token=token))
        name = claims.get("preferred_username") or claims.get("email") or claims["sub"]
        # No key's name has a colon, so a person and a key are never confused in the audit trail.
        return Principal(f"oidc:{name}"[:200], self._roles(claims)), str(claims["sub"])

    def _roles(self, claims: Mapping[str, Any]) -> frozenset[Role]:
        settings = self._settings
        groups = self._groups(claims) or []
        granted: dict[Role, tuple[str, ...]] = {
            "clinician": settings.oidc_clinician_groups,
            "monitor": settings.oidc_monitor_groups,
            "admin": settings.oidc_admin_groups,
        }
        return frozenset(
            role
            for role, names in granted.items()
            if any(name and name in groups for name in names)
        )

    def _groups(self, claims: Mapping[str, Any]) -> list[object] | None:
        """Return the groups claim by its exact name or, failing that, as a dotted path."""
        name = self._settings.oidc_groups_claim
        claim: Any = claims
        for step in [name] if name in claims else name.split("."):
            claim = claim.get(step) if isinstance(claim, Mapping) else None
        return claim if claim is None or isinstance(claim, list) else [claim]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("An OIDC sign-in was refused: %.300r", str(error))
        raise Unauthorized("the sign-in could not be verified: try again") from None
    except (httpx2.HTTPError, ValueError) as error:
        log.warning("The OIDC provider cannot be used: %s: %.300s", type(error).__name__, error)
        raise Unavailable("the hospital's sign-in service cannot be reached") from None
