"""Refusing, before any worker starts, alert settings that could never work."""

from bsiwatch_service.alerts.ehr_tokens import TrustedEhrs
from bsiwatch_service.errors import StartError
from bsiwatch_service.outbound.webhook import Webhook
from bsiwatch_service.settings import Settings


def check(settings: Settings) -> None:
    if settings.webhook_url:
        Webhook(settings)
    TrustedEhrs(settings.cds_keys)
    if settings.cds_keys and not settings.public_url:
        raise StartError("CDS keys need the public URL too, since each token names it as its aud")
