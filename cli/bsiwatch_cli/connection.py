"""Calling a running service."""

import ssl
import time
from pathlib import Path
from typing import Any, Self

import httpx2
import orjson

from bsiwatch.errors import BsiwatchError

RETRY_SECONDS = 60


class Connection:
    """An HTTP connection to a service, authenticated with a key."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise BsiwatchError(f"{url} is not an address such as http://127.0.0.1:8000")
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # This trusts the system's authorities, or those in SSL_CERT_FILE.
        if address.scheme == "https":
            trusted.load_default_certs()
        self._http = httpx2.Client(
            base_url=address,
            headers={b"Authorization": f"Bearer {key.strip()}".encode()},
            # Under the events clock, one request may close an hour for every open stay.
            timeout=httpx2.Timeout(600, connect=5),
            verify=trusted,
            # A proxy named in the environment would be sent patient data meant for this machine.
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        retry_seconds: float = RETRY_SECONDS,
    ) -> Any:
        """Send a request and return its JSON answer.

        An outage is retried for `retry_seconds`, so pass 0 unless repeating the request is safe.
        """
        deadline = time.monotonic() + retry_seconds
        pause = 0.1
        while True:
            try:
                headers = {"Content-Type": "application/json"}
                response = self._http.request(method, path, content=body, headers=headers)
                if response.is_success:
                    return orjson.loads(response.content)
                trouble = f"answered {response.status_code}: {_detail(response)}"
                if response.status_code not in (429, 502, 503, 504):
                    raise BsiwatchError(f"{self._url} {trouble}")
            except httpx2.TransportError as error:
                trouble = f"cannot be reached: {error or type(error).__name__}"
            except orjson.JSONDecodeError:
                raise BsiwatchError(f"{self._url} does not answer as bsiwatch does") from None
            if time.monotonic() > deadline:
                raise BsiwatchError(f"{self._url} {trouble}")
            time.sleep(pause)
            pause = min(2 * pause, 1)


def ask(url: str, key: str | None, data_dir: Path, method: str, path: str, body: Any = None) -> Any:
    """Make one call as an admin. With no key, the one in the service's data folder is used."""
    if key is None:
        if not (file := data_dir / "admin.key").is_file():
            raise BsiwatchError(f"there is no {file}: give --key, or the service's --data-dir")
        key = file.read_text()
    with Connection(url, key) as connection:
        return connection.call(method, path, body and orjson.dumps(body), retry_seconds=0)


def _detail(response: httpx2.Response) -> str:
    try:
        return str(orjson.loads(response.content)["detail"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return repr(response.text[:200])
