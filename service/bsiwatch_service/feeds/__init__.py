"""Taking hospitals' messages, keeping the bad ones, and watching each sender."""

from bsiwatch_service.feeds.receiving import Feeds

__all__ = ["Feeds"]
