"""Errors that the service answers with, and a way to log the ones that it did not expect."""

import logging
import traceback
from collections.abc import Mapping
from types import MappingProxyType

from bsiwatch.errors import BsiwatchError

log = logging.getLogger("bsiwatch")


class StartError(BsiwatchError):
    """The service cannot start as it is set up."""


class RequestError(BsiwatchError):
    status = 400
    headers: Mapping[str, str] = MappingProxyType({})


class Unauthorized(RequestError):
    status = 401
    headers = MappingProxyType({"WWW-Authenticate": "Bearer"})


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class Conflict(RequestError):
    status = 409


class TooLarge(RequestError):
    status = 413


class Unprocessable(RequestError):
    status = 422


class TooManyRequests(RequestError):
    status = 429
    headers = MappingProxyType({"Retry-After": "1"})


class InternalError(RequestError):
    status = 500


class NotInstalled(RequestError):
    status = 501


class Unavailable(RequestError):
    """Nothing is wrong with the request. Sending it again is always safe."""

    status = 503
    headers = MappingProxyType({"Retry-After": "1"})


class ArchiveUnusable(Unavailable):
    """The archive's files cannot be read or written."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"the archive cannot be used: {getattr(cause, 'strerror', None) or cause}")


def log_failure(what: str, error: BaseException) -> None:
    """Log the type and the stack. The message is left out, since it may quote patient data."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", what, type(error).__name__, stack)
