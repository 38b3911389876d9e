"""Sending each live alert's messages, at least once, signed as Standard Webhooks."""

import asyncio
import base64
import hmac
import ssl
import time
from contextlib import suppress
from functools import partial

import httpx2
import orjson

from bsiwatch.clinical.times import SECOND, format_time
from bsiwatch_service.alerts.lifecycle import AlertLifecycle
from bsiwatch_service.alerts.records import Alert, Notification
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.alerts.schemas import ServedAlert
from bsiwatch_service.alerts.wording import patient_url
from bsiwatch_service.errors import StartError, Unavailable, log, log_failure
from bsiwatch_service.outbound.outbox import Outbox
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import PatientKeys

TIMEOUT_SECONDS = 10
MAX_WAIT_SECONDS = 60
# If the sender dies, another takes over after this long.
CLAIM_SECONDS = TIMEOUT_SECONDS + 5
_SECRET_BYTES = range(24, 65)


class Webhook:
    """Sends alerts' notifications to the site's receiver."""

    def __init__(self, settings: Settings) -> None:
        """Raise `StartError` for a URL or secret that could never work."""
        self._url = _url(settings.webhook_url or "")
        self._public_url = settings.public_url
        secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
        self._key = b""
        with suppress(ValueError):
            self._key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        if len(self._key) not in _SECRET_BYTES:
            raise StartError(
                "a webhook needs BSIWATCH_WEBHOOK_SECRET to be 24 to 64 random bytes in base64, "
                "such as whsec_$(openssl rand -base64 32)"
            )
        self._trouble: str | None = None

    async def deliver(self, repository: AlertRepository, outbox: Outbox) -> None:
        """Send what is in the outbox, until cancelled. Any number of workers may run this."""
        # The system's certificates include a hospital's own authority. No proxy or redirect is
        # followed.
        trust = ssl.create_default_context()
        async with httpx2.AsyncClient(verify=trust, trust_env=False, timeout=None) as client:
            while True:
                patients = []
                with suppress(Unavailable):  # The Redis client has logged it.
                    if repository.policy().mode == "live":
                        now = wall_time()
                        patients = await outbox.claim(now, now + CLAIM_SECONDS * SECOND)
                await asyncio.gather(
                    *(
                        self._deliver_patient(repository, outbox, client, patient_keys)
                        for patient_keys in patients
                    )
                )
                if not patients:
                    await asyncio.sleep(0.5)

    async def _deliver_patient(
        self,
        repository: AlertRepository,
        outbox: Outbox,
        client: httpx2.AsyncClient,
        patient_keys: PatientKeys,
    ) -> None:
        """Send one patient's messages. After any failure the claim expires and they are resent."""
        try:
            # The change is stored first, so that no message is sent for one that might be lost.
            waiting = await repository.change(
                patient_keys,
                wall_time(),
                lambda lifecycle: [
                    (notification, alert)
                    for alert in lifecycle.record.alerts
                    for notification in alert.pending_notifications
                ],
            )
            failed = []
            for notification, alert in waiting:
                if repository.policy().mode != "live":
                    return
                await outbox.postpone(patient_keys, wall_time() + CLAIM_SECONDS * SECOND)
                if accepted := await self._post(client, notification, alert):
                    await repository.change(
                        patient_keys,
                        wall_time(),
                        partial(AlertLifecycle.delivered, notification=notification),
                    )
                else:
                    failed.append(notification.at)
                # A message that the receiver refuses must not keep back the ones after it.
                if accepted is None:
                    break
            waited = (wall_time() - max(failed)) // 4 if failed else 0
            await outbox.postpone(
                patient_keys, wall_time() + min(max(waited, SECOND), MAX_WAIT_SECONDS * SECOND)
            )
        except Unavailable:
            pass
        except Exception as error:
            log_failure("Sending an alert", error)

    async def _post(
        self, client: httpx2.AsyncClient, notification: Notification, alert: Alert
    ) -> bool | None:
        """Post one message.

        Return whether the receiver accepted it, or None if it did not answer.
        """
        data = ServedAlert.model_validate(alert).model_dump()
        data["url"] = patient_url(self._public_url, alert.patient)
        body = orjson.dumps(
            {
                "type": f"alert.{notification.kind}",
                "timestamp": format_time(notification.at),
                "data": data,
            }
        )
        timestamp = str(int(time.time()))
        digest = hmac.digest(self._key, f"{notification.id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notification.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                accepted: bool | None = response.is_success
                trouble = None if accepted else f"status {response.status_code}"
        except (httpx2.HTTPError, OSError) as error:
            accepted = None
            trouble = type(error).__name__
        if trouble != self._trouble:
            change = f"is failing ({trouble}): alerts wait" if trouble else "works again"
            log.warning("The webhook %s", change)
        self._trouble = trouble
        return accepted


def _url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise StartError("the webhook URL must look like https://host/path")
