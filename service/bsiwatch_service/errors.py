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
    """The base of the errors that are sent to a caller, each with its status and headers."""

    status = 400
    headers: Mapping[str, str] = MappingProxyType({})


class Unauthorized(RequestError):
    """The request has no valid key, token or session."""

    status = 401
    headers = MappingProxyType({"WWW-Authenticate": "Bearer"})


class Forbidden(RequestError):
    """The caller is not allowed to do this."""

    status = 403


class NotFound(RequestError):
    """What the request names does not exist."""

    status = 404


class Conflict(RequestError):
    """The request cannot be granted in the present state."""

    status = 409


class TooLarge(RequestError):
    """The request is over a size limit."""

    status = 413


class Unprocessable(RequestError):
    """The request's content is not valid."""

    status = 422


class TooManyRequests(RequestError):
    """The caller is over their rate limit."""

    status = 429
    headers = MappingProxyType({"Retry-After": "1"})


class InternalError(RequestError):
    """An unexpected failure, whose details are logged and not sent."""

    status = 500


class NotInstalled(RequestError):
    """The request needs an extra that is not installed."""

    status = 501


class Unavailable(RequestError):
    """The service cannot answer now. The request is not at fault, and is safe to send again."""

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
