"""Checking the JSON Web Token that an EHR signs for each CDS Hooks call."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from bsiwatch_service.errors import StartError, Unauthorized

# The specification forbids `none` and shared secrets.
_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
}
SKEW_SECONDS = 30
MAX_LIFETIME_SECONDS = 3600
_MIN_RSA_BITS = 2048
_REQUIRED = ["iss", "aud", "exp", "iat", "jti"]


class Token(NamedTuple):
    """`nonce` must be refused if it is seen again within `seconds`."""

    principal: str
    nonce: str
    seconds: int


class _Key(NamedTuple):
    key: Any
    algorithms: list[str]


class TrustedEhrs:
    """The keys of a file `{issuer: JWK Set}`. A token's `jku` and `jwk` are never looked at."""

    def __init__(self, path: Path | None) -> None:
        self._keys: dict[tuple[str, str], _Key] = {}
        if path is None:
            return
        try:
            for issuer, own in json.loads(path.read_bytes()).items():
                for each in own["keys"]:
                    self._keys[issuer, each["kid"]] = _key(each)
        except OSError as error:
            raise StartError(f"cannot read the CDS keys {path}: {error.strerror}") from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise StartError(f"the CDS keys {path} are not JSON: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError, jwt.PyJWTError):
            self._keys = {}
        if not self._keys:
            raise StartError(
                f'the CDS keys {path} must be {{"ISSUER": {{"keys": [JWK, ...]}}}}, '
                "where each JWK is an RSA or EC public key with a kid"
            )

    def check(self, token: str, audience: str) -> Token:
        """Raises `Unauthorized`, saying what is wrong, unless a trusted EHR signed it for us."""
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            names = (str(unverified["payload"].get("iss")), str(unverified["header"].get("kid")))
            if (found := self._keys.get(names)) is None:
                raise Unauthorized("no configured key has this token's iss and kid")
            claims = jwt.decode(
                token, *found, {"require": _REQUIRED}, audience=audience, leeway=SKEW_SECONDS
            )
        except jwt.InvalidAudienceError:
            raise Unauthorized(f"the token's aud must be {audience}") from None
        except jwt.PyJWTError as error:
            raise Unauthorized(f"the token is not valid: {str(error)[:200]}") from None
        if (seconds := int(claims["exp"]) - int(time.time())) > MAX_LIFETIME_SECONDS + SKEW_SECONDS:
            raise Unauthorized(f"the token's exp must be within {MAX_LIFETIME_SECONDS} seconds")
        principal = f"{claims['sub'][:100]} at {names[0]}" if claims.get("sub") else names[0]
        return Token(principal, json.dumps([names[0], claims["jti"]]), seconds + 2 * SKEW_SECONDS)


def _key(fields: dict[str, Any]) -> _Key:
    if "d" in fields or fields["kty"] == "oct":
        raise StartError(f"the CDS key {fields['kid']!r} is secret: give the EHR's public key")
    allowed = _ALGORITHMS[fields["kty"]]
    key = jwt.PyJWK(fields).key
    if fields["kty"] == "RSA" and key.key_size < _MIN_RSA_BITS:
        raise StartError(f"the CDS key {fields['kid']!r} has under {_MIN_RSA_BITS} bits")
    return _Key(key, [each for each in allowed if fields.get("alg", each) == each])
