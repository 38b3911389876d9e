"""The errors that a user can cause and fix. Each message is one line that names the cause."""


class BsiwatchError(Exception):
    """Base of every error that bsiwatch raises on purpose."""


class EventError(BsiwatchError, ValueError):
    """An event cannot be used.

    `code` names the kind of fault and quotes no value, time or identifier, so it can be counted and
    shown widely. `detail` has the particulars that it leaves out.
    """

    def __init__(self, message: str, code: str | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.code = code or message
        self.detail = detail


class SourceError(BsiwatchError):
    """A file or folder cannot be read as a source of events."""


class NoHeaderError(SourceError):
    """A file has no header row with the columns of any table."""


class BundleError(BsiwatchError):
    """A bundle is missing, damaged or from an unknown release."""
