"""Refusing, before any worker starts, sign-in settings that could never work."""

import re

from bsiwatch_service.errors import StartError
from bsiwatch_service.settings import Settings

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_ISSUER = re.compile(r"(https://[^/?#\s]+|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?)(/\S*)?")


def check(settings: Settings) -> None:
    groups = (
        *settings.oidc_clinician_groups,
        *settings.oidc_monitor_groups,
        *settings.oidc_admin_groups,
    )
    if settings.oidc_issuer is None:
        if groups or settings.oidc_client_id or settings.oidc_client_secret:
            raise StartError("the other BSIWATCH_OIDC_* settings need --oidc-issuer")
        return
    if not _ISSUER.fullmatch(settings.oidc_issuer) or "/.well-known/" in settings.oidc_issuer:
        raise StartError("--oidc-issuer must be the provider's https:// issuer, as its tokens say")
    if settings.oidc_client_id is None:
        raise StartError("OIDC needs BSIWATCH_OIDC_CLIENT_ID")
    if not any(groups):
        raise StartError(
            "nobody could sign in by OIDC: set BSIWATCH_OIDC_CLINICIAN_GROUPS, "
            "BSIWATCH_OIDC_MONITOR_GROUPS or BSIWATCH_OIDC_ADMIN_GROUPS"
        )
    if settings.public_url is None and settings.host not in _LOOPBACK:
        raise StartError("OIDC needs --public-url, which the provider sends people back to")
