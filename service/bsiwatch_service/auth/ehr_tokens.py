"""Checking the JSON Web Token that an EHR signs for each CDS Hooks call."""

import json
import time
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from joserfc import jwk, jws, jwt
from joserfc.errors import InvalidClaimError, JoseError

from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.errors import StartError, Unauthorized
from bsiwatch_service.settings import Settings
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import TtlStore

SKEW_SECONDS = 30
MAX_LIFETIME_SECONDS = 3600
_MIN_RSA_BITS = 2048
# The specification forbids `none` and shared secrets.
_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
}


class _Registry(jws.JWSRegistry):
    """Allows a header with a certificate chain, and signatures by the largest RSA keys."""

    max_header_length = 16_384
    max_signature_length = 4096


class _TrustedKey(NamedTuple):
    key: jwk.Key
    algorithms: list[str]


class EhrAuthenticator:
    """Accepts each token of a trusted EHR once. A token's `jku` and `jwk` are never looked at."""

    def __init__(self, client: RedisClient, settings: Settings) -> None:
        self._keys = read_trusted_keys(settings)
        self._public_url = (settings.public_url or "").rstrip("/")
        self._nonces = TtlStore(client, keys.NONCE)

    async def principal(self, token: str, path: str) -> Principal:
        """Return who signed this token for the route at `path`, or raise `Unauthorized`."""
        claims = self._verify(token, self._public_url + path)
        seconds = int(claims["exp"]) - int(time.time())
        if seconds > MAX_LIFETIME_SECONDS + SKEW_SECONDS:
            raise Unauthorized(f"the token's exp must be within {MAX_LIFETIME_SECONDS} seconds")
        issuer = claims["iss"]
        nonce = blake2b(json.dumps([issuer, claims["jti"]]).encode(), digest_size=16).hexdigest()
        if not await self._nonces.put_if_absent(nonce.encode(), seconds + 2 * SKEW_SECONDS):
            raise Unauthorized("the token's jti has been used before")
        name = f"{claims['sub'][:100]} at {issuer}" if claims.get("sub") else issuer
        return Principal(name, frozenset({"clinician"}))

    def _verify(self, token: str, audience: str) -> dict[str, Any]:
        essential: Any = {claim: {"essential": True} for claim in ("iss", "exp", "iat", "jti")}
        rules = jwt.JWTClaimsRegistry(
            leeway=SKEW_SECONDS, aud={"essential": True, "value": audience}, **essential
        )
        try:
            unverified = jws.extract_compact(token.encode(), registry=_Registry())
            names = (json.loads(unverified.payload).get("iss"), unverified.protected.get("kid"))
            if (trusted := self._keys.get(names)) is None:
                raise Unauthorized("no configured key has this token's iss and kid")
            registry = _Registry(algorithms=trusted.algorithms, strict_check_header=False)
            claims = jwt.decode(token, trusted.key, registry=registry).claims
            rules.validate(claims)
        except JoseError as error:
            if isinstance(error, InvalidClaimError) and error.claim == "aud":
                raise Unauthorized(f"the token's aud must be {audience}") from None
            cause = error.description or error.error.replace("_", " ")
            raise Unauthorized(f"the token is not valid: {cause[:200]}") from None
        except (AttributeError, RecursionError, TypeError, ValueError):
            raise Unauthorized("the token is not valid: its parts are not JSON objects") from None
        return claims


def read_trusted_keys(settings: Settings) -> dict[tuple[object, object], _TrustedKey]:
    """Return the keys of --cds-keys by issuer and kid. Raise `StartError` if they cannot work."""
    if settings.cds_keys is None:
        return {}
    if not (trusted := _read_key_sets(settings.cds_keys)):
        raise StartError(
            f'the CDS keys {settings.cds_keys} must be {{"ISSUER": {{"keys": [JWK, ...]}}}}, '
            "where each JWK is an RSA or EC public key with a kid"
        )
    if not settings.public_url:
        raise StartError("CDS keys need the public URL too, since each token names it as its aud")
    return trusted


def _read_key_sets(path: Path) -> dict[tuple[object, object], _TrustedKey]:
    try:
        return {
            (issuer, fields["kid"]): trusted
            for issuer, key_set in json.loads(path.read_bytes()).items()
            for fields in key_set["keys"]
            if (trusted := _trusted_key(fields)).algorithms  # A key for encryption has none.
        }
    except OSError as error:
        raise StartError(f"cannot read the CDS keys {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise StartError(f"the CDS keys {path} are not JSON: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, JoseError):
        return {}


def _trusted_key(fields: dict[str, Any]) -> _TrustedKey:
    if "d" in fields or fields["kty"] == "oct":
        raise StartError(f"the CDS key {fields['kid']!r} is secret: give the EHR's public key")
    algorithms = [name for name in _ALGORITHMS[fields["kty"]] if fields.get("alg", name) == name]
    key = jwk.import_key(fields)
    if isinstance(key, jwk.RSAKey) and key.public_key.key_size < _MIN_RSA_BITS:
        raise StartError(f"the CDS key {fields['kid']!r} has under {_MIN_RSA_BITS} bits")
    return _TrustedKey(key, algorithms)
