"""The errors that a user can cause and fix. Each message is one line that names the cause."""


class BsiwatchError(Exception):
    """Base of every error that bsiwatch raises on purpose."""


class EventError(BsiwatchError, ValueError):
    """An event cannot be used."""


class SourceError(BsiwatchError):
    """A file or folder cannot be read as a source of events."""


class BundleError(BsiwatchError):
    """A bundle is missing, damaged or from an unknown release."""
